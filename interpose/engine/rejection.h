// Explains a copy or fill that a library above the driver failed by itself. It is too late for a repair.
#pragma once

#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard {

struct Rejection {
  Transfer transfer;  // empty if the arguments name no bytes
  Status status = 0;
  std::string done;                // "cuBLAS rejected the call with ..."
  std::string preface;             // what the arguments mean, in the library's terms; may be empty
  std::optional<Verdict> verdict;  // where the caller knows more than the table does
  std::string_view advice;         // instead of the rule's own
};

// Call within a Scope, and shielded.
void report_rejection(CallSite& site, Backend& backend, const Rejection& rejection);

// Grows with each copy or fill that this thread hands to a driver, or that memguard refuses in its place.
inline uint64_t driver_transfers(const ThreadState& thread) {
  return thread.copies.value() + thread.fills.value() + thread.bypassed.value();
}

}  // namespace memguard
