#include "interpose/process/reporter.h"

#include <bit>

#include "analysis/explain/message.h"
#include "interpose/process/runtime.h"
#include "interpose/stacks/python.h"

namespace memguard {
namespace {

// Reading Python's stack takes system calls, so a place that keeps reporting is asked only this often.
constexpr uint64_t kPythonIntervalMicroseconds = 10'000;

}  // namespace

StackId CallSite::stack() {
  if (!stack_) {
    thread_.runtime->stacks.notice_unloads();
    stack_ = thread_.runtime->stacks.capture(thread_.stacks, kMaxStackDepth);
  }
  return *stack_;
}

const std::string& CallSite::python() {
  if (!python_) python_ = python_traceback();
  return *python_;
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
    known = suppressed_.emplace(key, matches).first;
  }
  return known->second;
}

Reporter::Site& Reporter::find_site(Rule rule, Outcome outcome, CallSite& site,
                                    std::unique_lock<std::mutex>& lock) {
  const StackId stack = site.stack();
  lock.lock();
  auto found = sites_.find({stack, rule, outcome, std::string(site.call())});
  const bool full = sites_numbered_ >= kMostSites;
  if (found == sites_.end())
    found = sites_.try_emplace({full ? kNoStack : stack, rule, outcome, std::string(site.call())}).first;
  NativeSite& native = found->second;

  const uint64_t now = microseconds_now();
  const bool due =
      ++native.count <= kRecordsForSite || now - native.python_read_at >= kPythonIntervalMicroseconds;
  if (native.latest != nullptr && (!due || full)) return *native.latest;
  native.python_read_at = now;
  lock.unlock();
  const std::string& python = site.python();
  lock.lock();
  const auto [entry, is_new] =
      native.by_python_stack.try_emplace(python, Site{{rule, outcome, std::string(site.call())}});
  if (is_new) entry->second.label.number = ++sites_numbered_;
  return *(native.latest = &entry->second);
}

uint64_t Reporter::report(Rule rule, Outcome outcome, CallSite& site, FunctionRef<void(Finding&)> describe) {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (is_suppressed(rule, site)) {
    lock.lock();
    ++counts_.suppressed;
    return 0;
  }

  Site& entry = find_site(rule, outcome, site, lock);
  std::string record;
  std::string message;
  if (entry.count == 0) {
    // Two threads may both get here. Each prepares the full record, and the one that comes back first writes
    // it.
    lock.unlock();
    Finding finding{
        .rule = rule, .outcome = outcome, .call = std::string(site.call()), .stack = site.stack()};
    if (site.thread().runtime_call != nullptr) finding.runtime_call = site.thread().runtime_call;
    finding.python = parse_traceback(site.python());
    describe(finding);
    const StackSource stacks = [&](StackId id) { return stacks_.resolved(id); };
    const Origin origin = log_.origin();
    record = first_finding_record(origin, entry.label, finding, stacks);
    message = message_text(finding, origin.process.pid, origin.process.rank, stacks);
    lock.lock();
  }

  ++counts_.by_outcome[static_cast<size_t>(outcome)];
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

void Reporter::flush_repeats() {
  const std::lock_guard lock(mutex_);
  for (auto& native : sites_) {
    for (auto& python : native.second.by_python_stack) {
      Site& site = python.second;
      if (std::exchange(site.logged, site.count) != site.count)
        log_.record(repeats_record(log_.origin(), site.label, site.count));
    }
  }
}

}  // namespace memguard
