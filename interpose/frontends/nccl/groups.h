// When a collective's work enters its stream: at the end of its group, or at once outside any.
#pragma once

#include <vector>

#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/libraries/operands.h"

namespace memguard::nccl {

struct Queued {
  const Route* route = nullptr;
  Handle communicator = 0;
  Stream stream;
  StreamCall::Effect effect = StreamCall::Effect::none;
  std::array<libraries::Operand, 2> operands;
};

// Forwards the call. Within a Scope.
Status queue(ThreadState& thread, const libraries::Invocation& invocation, const Queued& work,
             const UpperLibrary& terms);

// Notes that none of the open group will run. False outside any.
bool fail_group();

Status start_group(const libraries::Invocation& invocation);
Status end_group(const libraries::Invocation& invocation);
Status drop_group(const libraries::Invocation& invocation);
inline constexpr libraries::Signature kGroupStart{start_group, 0};
inline constexpr libraries::Signature kGroupEnd{end_group, 0};
inline constexpr libraries::Signature kGroupSimulateEnd{drop_group, 1};

}  // namespace memguard::nccl
