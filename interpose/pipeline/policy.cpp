#include "interpose/pipeline/policy.h"

#include "analysis/order/schedule.h"

namespace memguard {

Policy& Policy::of(Runtime& runtime) {
  static constinit PerProcess<Policy> policy;
  return policy.get(runtime);
}

Action Policy::asked_for(const Verdict& verdict, CallSite& site) {
  const Options& options = runtime_.options;
  const Action action = options.action(verdict.rule);
  if (action == Action::abort && runtime_.reporter.is_suppressed(verdict.rule, site))
    return options.mode_action(verdict.rule);
  // The user asked for this, so `strict` has no fault to refuse.
  const bool by_mode = !options.rules[static_cast<size_t>(verdict.rule)];
  return verdict.cause == Cause::staging_asked_for && action == Action::refuse && by_mode ? Action::fix
                                                                                          : action;
}

// A call site keeps its first reading of a backwards label, since later calls see the data that earlier ones
// moved.
Rule Policy::first_reading(const Verdict& verdict, CallSite& site) {
  constexpr size_t kMostSites = 10'000;
  const std::tuple key(site.stack(), verdict.side);
  const std::lock_guard lock(mutex_);
  const auto known = first_readings_.find(key);
  if (known != first_readings_.end()) return known->second;
  if (site.stack() != kNoStack && first_readings_.size() < kMostSites)
    first_readings_.emplace(key, verdict.rule);
  return verdict.rule;
}

Decision Policy::decide(const Operation& operation, size_t use, Verdict verdict, CallSite& site) {
  if (verdict.cause == Cause::labelled_backwards && verdict.repairable)
    verdict.rule = first_reading(verdict, site);
  Action action = asked_for(verdict, site);
  // What was to be fixed, and cannot be, must not go on to crash the call.
  if (action == Action::fix && !verdict.repairable) action = verdict.fails ? Action::refuse : Action::report;
  if (action == Action::fix && operation.work == Work::node) action = Action::report;
  // An instruction cannot be given an error, and `strict` refuses only what is certain.
  const auto* hazard = operation.as<const Hazard*>();
  const bool by_mode = !runtime_.options.rules[index_of(verdict.rule)];
  if (action == Action::refuse && hazard != nullptr && info(verdict.rule).can_fix &&
      (verdict.cause == Cause::cpu_under_copy || (by_mode && !(*hazard)->is_certain())))
    action = Action::fix;
  return {use, verdict, action};
}

}  // namespace memguard
