// Carries out the repair of one call: plans it, secures its scratch memory, and only then moves bytes.
#pragma once

#include <span>
#include <vector>

#include "analysis/memory/shared/runs.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard {

// One copy or fill of the call.
struct RepairJob {
  Transfer transfer;
  Places places;
  BothSides<Survey> under;  // for a side that starts in a mapping
  bool through_host = false;
  bool read_source_now = false;       // the caller may change the source as soon as the call returns
  bool read_source_in_order = false;  // queued work may still write it, even where it is pageable
  BothSides<bool> stale;              // the driver would use other pages than those that the CPU sees there
  Plan plan;                          // filled in by repair()
};

struct RepairResult {
  std::string why_not;  // set if the repair was not attempted, and so no byte has moved
  Status status = 0;
  size_t failed_job = 0;
  bool needless = false;  // it has turned out that there was no fault
};

// All jobs have the same stream.
RepairResult repair(Runtime& runtime, Backend& backend, std::span<RepairJob> jobs);

}  // namespace memguard
