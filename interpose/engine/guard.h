// The slow path of a call that copies or fills: judge, apply the policy, repair or refuse or forward, and
// log.
#pragma once

#include <span>

#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard {

struct CopyCall {
  std::span<const Transfer> transfers;  // several for a batch
  FunctionRef<Status()> forward;        // makes the program's own call; used at most once
  std::optional<Status> answered;       // its result, if it has been made already

  // Only for batches.
  std::span<const uint8_t>
      read_source_now;  // for each entry: the caller may change its source once the call returns
  FunctionRef<std::optional<Cause>(Status)> unsupported =
      kNever;  // why the driver takes no batch here at all

  // A graph node runs later, so it can be refused or explained, but not repaired.
  bool is_graph_node = false;

  static constexpr auto kNever = [](Status) { return std::optional<Cause>(); };
};

struct CopyResult {
  Status status = 0;
  bool repaired = false;
  std::optional<size_t> failed_entry;  // if it was memguard that failed the call
};

// Call within a Scope.
CopyResult guard_copy(ThreadState& thread, const Route& route, const CopyCall& call);

// Reports the first fault that kills a context. Any wrapper may pass on its result.
void notice_failure(ThreadState& thread, const Route& route, Status status);

// "The call failed with error 1 (CUDA_ERROR_INVALID_VALUE)."
std::string failure_text(Backend& backend, Status status);

// With MEMGUARD_VERBOSITY=trace, one line for the call.
void trace_call(ThreadState& thread, const Route& route, const std::string& what, Status status);

}  // namespace memguard
