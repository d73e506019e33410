// The usual call of a library: each operand is one run of bytes, in a block that only its stream uses.
#pragma once

#include <optional>
#include <span>

#include "interpose/frontends/libraries/gate.h"
#include "interpose/process/thread_state.h"

namespace memguard::libraries {

struct DenseOperand {
  Address base;
  Size size;
  bool written;
};

// These are for a call within a Scope.
// Queues and forwards it. Nothing, and it has done neither, if the call must be judged.
std::optional<Status> run_if_usual(ThreadState& thread, const Invocation& call, Handle stream,
                                   std::span<const DenseOperand> operands);
// The same for a call whose sizes the thread has met before.
std::optional<Status> run_if_usual(ThreadState& thread, const Invocation& call, Handle stream,
                                   const CallShape& shape);
// Stands for the values of the shape's scalars. 0 if they are not the CPU's to read.
uint64_t digest_of_scalars(const Table& table, const Invocation& call, const CallShape& shape);

// Leaves the Scope meanwhile, and has nothing read from the arguments of the library's kernels.
Status forward_known(ThreadState& thread, const Invocation& call);

}  // namespace memguard::libraries
