// The way that every operation takes once the fast path has not cleared it:
//
//     check -> confirm -> decide -> act -> record
//
// An Assessment takes the first three steps, and the Pipeline the last two.
#pragma once

#include "analysis/explain/explanation.h"
#include "interpose/pipeline/assessment.h"
#include "interpose/repair/repair.h"

namespace memguard {

// A library above the driver, which has status codes of its own.
struct UpperLibrary {
  Status refusal = 0;  // 0 for a call that must be forwarded whatever is wrong with it
  std::string (*status_text)(Status) = nullptr;
  std::string_view rejected;  // a sentence, with {} for the status
};

// What a front end hands over.
struct Call {
  CallSite site;
  Library& library;
  Operation operation;
  const UpperLibrary* upper = nullptr;
  std::optional<FunctionRef<RepairResult()>> own_repair;  // for work that is no transfer
  bool counted = false;  // a repair needs no finding, since an earlier part of the same access has had one
  std::optional<FunctionRef<RepairResult(RepairJob&)>>
      rebuild;  // for a transfer that is already a graph's node
  // For a hazard: waits as far as the action allows, and sets its fate. False if it is no race after all.
  std::optional<FunctionRef<bool(Action)>> prove_race;
};

struct Result {
  Status status = 0;
  bool repaired = false;
  std::optional<size_t> failed_use;  // if it was memguard that failed the call
};

// Use it within a Scope. No trouble of its own leaves it.
class Pipeline {
 public:
  explicit Pipeline(const Call& call) : call_(call), runtime_(*call.site.thread().runtime) {}

  // Nothing if the call is still to be forwarded.
  std::optional<Result> before_call();
  // Takes the driver's answer, and may repair a call that it has rejected. The call need not have come here
  // before.
  Result after_call(Status status);
  Result run(FunctionRef<Status()> forward) {
    const std::optional<Result> settled = before_call();
    return settled ? *settled : after_call(forward());
  }
  // For what memguard learns of only when it is over.
  void report(Status status = 0);

  bool found_fault() const;
  // How often the site has had the last finding; 0 if there was none.
  uint64_t findings_at_site() const { return findings_at_site_; }

 private:
  using What = Handling::What;

  Backend& backend() { return call_.library.backend(runtime_); }
  Assessment& assess(std::optional<Status> status);
  void act_before_call();
  void act_after_call(Status status);
  void act_on_race();
  void refuse(const Decision& reason);
  bool repair();
  bool may_not_return() const;
  void record_rejection();
  void record_all(What what);
  void record(const Decision& decision, What what);
  Handling handling_of(const Decision& decision, What what);

  Call call_;
  Runtime& runtime_;
  std::optional<Assessment> assessment_;
  std::optional<Result> result_;  // set as soon as it is known, in case logging fails
  std::vector<RepairJob> jobs_;
  std::string why_not_repaired_;
  RuleSet recorded_;  // a call is one finding for each rule, however many of its uses break it
  uint64_t findings_at_site_ = 0;
};

// With MEMGUARD_VERBOSITY=trace, one line for the call.
void trace_call(ThreadState& thread, const Route& route, Status status, FunctionRef<std::string()> what);

// Grows with each copy or fill that this thread hands to a driver, or that memguard refuses in its place.
inline uint64_t driver_transfers(const ThreadState& thread) {
  return thread.copies.value() + thread.fills.value() + thread.bypassed.value();
}

}  // namespace memguard
