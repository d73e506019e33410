// The first three steps for one operation: runs the rule table's checks, has their verdicts confirmed, and
// gathers the policy's decisions.
#pragma once

#include <vector>

#include "interpose/pipeline/confirm.h"
#include "interpose/pipeline/policy.h"

namespace memguard {

class Assessment {
 public:
  Assessment(CallSite& site, Backend& backend, const Operation& operation);
  Assessment(const Assessment&) = delete;
  Assessment& operator=(const Assessment&) = delete;

  // The phases `bytes` and `before`. `status` is the driver's answer, if the call was made first.
  void check_before(std::optional<Status> status);
  // The phase `rejection`. Without a status its verdicts are guesses, unless the vendor says that the call
  // would fail.
  void check_rejection(std::optional<Status> status);
  void check_after();
  void drop_guesses();

  const Operation& operation() const { return operation_; }
  const Subject& subject(size_t use) const { return subjects_[use]; }
  std::span<const Subject> subjects() const { return subjects_; }
  std::span<const Decision> decisions() const { return decisions_; }
  // The first of those with the strictest action, guesses aside; null if there is none.
  const Decision* strictest() const;
  bool bytes_are_missing() const { return bytes_missing_; }
  bool call_fails() const;
  // Whether reasons for a rejection must be found before the call, since no rejection can be counted on.
  bool must_predict() const;

 private:
  template <class Visit>
  void each_check(Phase phase, const Visit& visit) const;
  std::optional<Verdict> confirmed(const Check& check, size_t use, Side side);
  std::vector<Verdict> reasons_for_rejection(const Subject& subject) const;
  Decision& decide(size_t use, const Verdict& verdict);

  CallSite& site_;
  Runtime& runtime_;
  Backend& backend_;
  Operation operation_;
  Confirmer confirmer_;
  std::vector<Subject> subjects_;  // one for each use
  std::vector<RuleSet> broken_;    // by each use
  std::vector<Decision> decisions_;
  bool bytes_missing_ = false;
};

}  // namespace memguard
