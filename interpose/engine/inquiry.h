// Gathers the verdicts on one call, each with the action that the policy gives it.
#pragma once

#include <vector>

#include "interpose/engine/guard.h"
#include "interpose/engine/witness.h"
#include "interpose/repair/repair.h"

namespace memguard {

struct Charge {
  size_t entry = 0;
  Verdict verdict;
  Action action = Action::report;
  bool obstacle = false;  // it makes the call fail, so no repair can go around it
  bool guess = false;     // an obstacle that the driver has not had its say on
};

class CallInquiry {
 public:
  CallInquiry(CallSite& site, Backend& backend, const CopyCall& call);

  // Missing bytes, and if there are none, wrong data.
  void judge_before_call();
  // `status` is the driver's answer, if it has given one.
  void judge_obstacles(std::optional<Status> status);
  void charge_driver_error();
  void drop_guesses();

  const std::vector<Charge>& charges() const { return charges_; }
  bool bytes_are_missing() const { return bytes_missing_; }
  // Whether obstacles must be found before the call, since no rejection can be counted on.
  bool is_predicted() const;
  bool has_obstacle() const;
  // The charge for which the call must not be forwarded.
  const Charge* refusal() const;
  bool wants_repair() const;
  bool allows_repair() const;
  std::vector<RepairJob> repair_jobs();
  const Places& places(size_t entry);

 private:
  struct Entry {
    Transfer meant;  // the call's transfer, or the 2D copy that a repair makes of it
    std::optional<Places> places;
    BothSides<Survey> under;
  };

  Charge& charge(size_t entry, Verdict verdict);
  bool charge_missing(size_t entry, const Transfer& transfer);
  void judge_wrong_data(size_t entry);
  void judge_entry_obstacles(size_t entry, std::optional<Status> status);

  CallSite& site_;
  Runtime& runtime_;
  Backend& backend_;
  const CopyCall& call_;
  Witness witness_;
  std::vector<Entry> entries_;
  std::vector<Charge> charges_;
  bool bytes_missing_ = false;
};

}  // namespace memguard
