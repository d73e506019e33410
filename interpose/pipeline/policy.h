// The step that gives each verdict its action. Nothing else reads the mode or MEMGUARD_RULES.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "analysis/core/operation.h"
#include "analysis/core/verdict.h"
#include "interpose/process/runtime.h"

namespace memguard {

struct Decision {
  size_t use = 0;
  Verdict verdict;
  Action action = Action::report;  // `abort` refuses, and ends the process once the finding is in the log
  bool guess = false;              // a reason for a rejection that the driver has not had its say on
};

class Policy {
 public:
  static Policy& of(Runtime& runtime);
  explicit Policy(Runtime& runtime) : runtime_(runtime) {}

  bool ignores(Rule rule) const { return runtime_.options.action(rule) == Action::ignore; }
  // Whether a call may be held back for a fault that is only reported.
  bool may_wait() const { return runtime_.options.mode != Mode::report; }
  Action asked_for(const Verdict& verdict, CallSite& site);
  // Once its finding is in the log.
  bool aborts_after(Outcome outcome) const {
    return outcome == Outcome::refused && runtime_.options.abort_on_refusal;
  }
  Decision decide(const Operation& operation, size_t use, Verdict verdict, CallSite& site);

 private:
  Rule first_reading(const Verdict& verdict, CallSite& site);

  Runtime& runtime_;
  std::mutex mutex_;
  std::map<std::tuple<StackId, Side>, Rule> first_readings_;
};

}  // namespace memguard
