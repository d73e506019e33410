// Puts a verdict on any operation into words.
#pragma once

#include "analysis/core/operation.h"
#include "analysis/explain/finding.h"

namespace memguard {

// What became of the call.
struct Handling {
  enum class What : uint8_t {
    refused,    // by memguard
    forwarded,  // as it was
    rejected,   // by the driver or the library
    repaired,
    left,           // the call was repaired, but not for this verdict
    repair_failed,  // midway
  };
  What what;
  Status status = 0;
  std::string status_text;       // "error 1 (CUDA_ERROR_INVALID_VALUE)"
  std::string_view rejected_by;  // for a library above the driver: a sentence, with {} for the status
  std::string_view why_not;      // why a repair that was wanted did not take place
  Plan plan;                     // of a repair
};

// A verdict on one use of an operation.
struct Judged {
  const Operation& operation;
  const Use& use;
  const Places& places;
  const Verdict& verdict;
  Vendor vendor;
};

// All but the last sentence.
void explain(Finding& finding, const Table::View& table, const Judged& judged, const Handling& handling);
// The last sentence: what was done, and what to change.
void conclude(Finding& finding, const Judged& judged, const Handling& handling);

}  // namespace memguard
