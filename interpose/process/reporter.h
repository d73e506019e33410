// Logs findings: applies the suppressions, and folds repeats.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "analysis/core/generic/function_ref.h"
#include "analysis/core/options/suppressions.h"
#include "interpose/process/log.h"
#include "interpose/process/thread_state.h"

namespace memguard {

// The place in the program that a finding comes from. It is worked out when first needed.
class CallSite {
 public:
  CallSite(ThreadState& thread, std::string_view call) : thread_(thread), call_(call) {}
  // For a place that is not the caller's, such as a faulting instruction.
  CallSite(ThreadState& thread, std::string_view call, StackId stack)
      : thread_(thread), call_(call), stack_(stack) {}

  ThreadState& thread() const { return thread_; }
  std::string_view call() const { return call_; }
  StackId stack();

  StackId partner = kNoStack;  // of a race: the other side's site

 private:
  ThreadState& thread_;
  std::string_view call_;
  std::optional<StackId> stack_;
};

class Reporter {
 public:
  Reporter(Suppressions suppressions, Log& log, StackStore& stacks, Table& table)
      : suppressions_(std::move(suppressions)), log_(log), stacks_(stacks), table_(table) {}

  bool is_suppressed(Rule rule, CallSite& site);

  // `describe` is called only for a site's first finding, with no lock held. Returns the site's count so far,
  // or 0 if the finding is suppressed.
  uint64_t report(Rule rule, Outcome outcome, CallSite& site, FunctionRef<void(Finding&)> describe);

  FindingCounts counts();
  uint64_t refusals_that_lose_data();
  // Writes the totals of sites whose last findings were only counted.
  void flush_repeats();
  // These two are for a signal handler. The first visits those same sites, and is false if a lock is taken.
  bool try_each_unlogged(FunctionRef<void(const SiteLabel&, uint64_t count)> visit);
  FindingCounts counts_without_lock() const { return counts_; }

 private:
  // With more, findings from new places are counted under one site for each rule and call.
  static constexpr size_t kMostSites = 10'000;
  static constexpr StackId kFurtherSites = UINT32_MAX;

  struct Site {
    SiteLabel label;
    bool stands_for_many = false;
    uint64_t count = 0;
    uint64_t logged = 0;
  };
  using SiteKey = std::tuple<StackId, StackId, Rule, Outcome, std::string>;

  Site& find_site(Rule rule, Outcome outcome, std::string_view call, StackId stack, StackId partner);

  Suppressions suppressions_;
  Log& log_;
  StackStore& stacks_;
  Table& table_;
  std::mutex mutex_;
  std::map<SiteKey, Site> sites_;
  std::map<std::pair<StackId, Rule>, bool> suppressed_;
  FindingCounts counts_;
  std::map<std::pair<Rule, Outcome>, uint64_t*> published_counts_;
  bool warned_of_sites_ = false;
};

}  // namespace memguard
