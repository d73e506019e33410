#include "interpose/process/reporter.h"

#include <bit>

#include "analysis/explain/message.h"
#include "interpose/process/runtime.h"

namespace memguard {

StackId CallSite::stack() {
  if (!stack_) stack_ = thread_.runtime->stacks.capture_whole(thread_.stacks);
  return *stack_;
}

bool Reporter::is_suppressed(Rule rule, CallSite& site) {
  if (!suppressions_.covers(rule)) return false;
  const std::pair key(site.stack(), rule);
  std::unique_lock lock(mutex_);
  auto known = suppressed_.find(key);
  if (known == suppressed_.end()) {
    lock.unlock();
    const bool matches = suppressions_.matches(rule, stacks_.resolved(key.first));
    lock.lock();
    if (suppressed_.size() >= StackStore::kMostStacks) suppressed_.clear();
    known = suppressed_.emplace(key, matches).first;
  }
  return known->second;
}

Reporter::Site& Reporter::find_site(Rule rule, Outcome outcome, std::string_view call, StackId stack,
                                    StackId partner) {
  if (const auto known = sites_.find({stack, partner, rule, outcome, std::string(call)});
      known != sites_.end())
    return known->second;
  const bool full = sites_.size() >= kMostSites;
  if (full && !std::exchange(warned_of_sites_, true)) {
    log_.warn("findings have come from " + std::to_string(kMostSites) +
              " sites, so those from further ones are only counted, by rule and call. MEMGUARD_RULES or "
              "MEMGUARD_SUPPRESS can silence the ones that are known.");
  }
  const SiteKey key{full ? kFurtherSites : stack, full ? kNoStack : partner, rule, outcome, call};
  return sites_.try_emplace(key, Site{{rule, outcome, std::string(call), sites_.size() + 1}, full})
      .first->second;
}

uint64_t Reporter::report(Rule rule, Outcome outcome, CallSite& site, FunctionRef<void(Finding&)> describe) {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (is_suppressed(rule, site)) {
    lock.lock();
    ++counts_.suppressed;
    return 0;
  }

  const StackId stack = site.stack();
  const StackId place = stacks_.site_of(stack);
  lock.lock();
  Site& entry = find_site(rule, outcome, site.call(), place, site.partner);
  std::string record;
  std::string message;
  if (entry.count == 0) {
    // Two threads may both get here. Each prepares the full record, and the one that comes back first writes
    // it.
    lock.unlock();
    // The caller's stack may be as small as 16 KiB.
    const auto held = std::make_unique<Finding>();
    Finding& finding = *held;
    finding.rule = rule;
    finding.outcome = outcome;
    finding.call = site.call();
    if (entry.stands_for_many) {
      finding.say("This stands for all such findings from places after the first " +
                  std::to_string(kMostSites) + ", so it has no stack and no details.");
    } else {
      finding.stack = stack;
      if (site.thread().runtime_call != nullptr) finding.runtime_call = site.thread().runtime_call;
      if (finding.runtime_call.empty()) finding.runtime_call = call_written(stacks_.resolved(stack));
      describe(finding);
    }
    const StackSource stacks = [&](StackId id) { return stacks_.resolved(id); };
    const Origin origin = log_.origin();
    record = first_finding_record(origin, entry.label, finding, stacks);
    message = message_text(finding, origin.process.pid, origin.process.rank, stacks);
    lock.lock();
  }

  ++counts_.by_outcome[static_cast<size_t>(outcome)];
  uint64_t*& published = published_counts_[{rule, outcome}];
  if (published == nullptr)
    published = table_.publish_number(concat(layout::kFindingsNumber, name(outcome), ' ', name(rule)), 0);
  ++*published;
  const uint64_t count = ++entry.count;
  if (count == 1) {
    ++counts_.sites;
    log_.record(record);
    log_.print(Verbosity::findings, message);
  } else if (count <= kRecordsForSite) {
    log_.record(later_finding_record(log_.origin(), entry.label));
  } else if (std::has_single_bit(count)) {
    log_.record(repeats_record(log_.origin(), entry.label, count));
  }
  if (count <= kRecordsForSite || std::has_single_bit(count)) entry.logged = count;
  return count;
}

FindingCounts Reporter::counts() {
  const std::lock_guard lock(mutex_);
  return counts_;
}

uint64_t Reporter::refusals_that_lose_data() {
  const std::lock_guard lock(mutex_);
  uint64_t count = 0;
  for (const auto& [key, site] : sites_) {
    if (site.label.outcome == Outcome::refused && refusal_loses_data(site.label.rule)) count += site.count;
  }
  return count;
}

void Reporter::flush_repeats() {
  const std::lock_guard lock(mutex_);
  for (auto& [key, site] : sites_) {
    if (std::exchange(site.logged, site.count) != site.count)
      log_.record(repeats_record(log_.origin(), site.label, site.count));
  }
}

bool Reporter::try_each_unlogged(FunctionRef<void(const SiteLabel&, uint64_t count)> visit) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  for (const auto& [key, site] : sites_) {
    if (site.logged != site.count) visit(site.label, site.count);
  }
  return true;
}

}  // namespace memguard
