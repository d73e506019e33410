// The ranges and blocks that have ended lately, for questions about a time that has passed. An allocator
// hands their addresses out again long before the GPU has run a launch that used them.
#pragma once

#include <deque>
#include <optional>

#include "analysis/core/record.h"

namespace memguard {

// A point in a table's changes.
struct Moment {
  uint64_t ticket = 0;
  uint64_t ends = 0;
};

// What has held one address, seen from a moment.
struct Tenants {
  std::optional<Record> then;    // live at that moment, and given as it was
  std::optional<Record> before;  // the last to end before it
  std::optional<Record> later;   // made since
  bool forgotten = false;        // too much has ended since to tell
};

// It keeps nothing until it is asked to, and needs the table's lock.
class RecentEnds {
 public:
  static constexpr size_t kMostKept = 1 << 16;
  // How many ends before a moment are searched.
  static constexpr size_t kLookBack = 4096;

  void start_keeping() { keeps_ = true; }
  bool keeps() const { return keeps_; }
  uint64_t count() const { return count_; }
  void add(const Record& ended) {
    if (!keeps_ || (!is_memory(ended.kind) && ended.kind != Kind::block)) return;
    if (kept_.size() == kMostKept) kept_.pop_front();
    kept_.push_back(ended);
    ++count_;
  }

  // Among blocks, or among ranges. `now` is the live one of that sort.
  Tenants tenants(Address address, Moment moment, bool blocks, const std::optional<Record>& now) const {
    Tenants found;
    if (now) (now->serial <= moment.ticket ? found.then : found.later) = now;
    if (found.then) return found;
    const uint64_t since = count_ - moment.ends;
    found.forgotten = since > kept_.size();
    for (size_t back = 0; back < kept_.size() && back < since + kLookBack; ++back) {
      const Record& ended = kept_[kept_.size() - 1 - back];
      if ((ended.kind == Kind::block) != blocks || !ended.range().contains(address)) continue;
      if (back < since && ended.serial > moment.ticket) {
        found.later = ended;
        continue;
      }
      (back < since ? found.then : found.before) = ended;
      break;
    }
    if (found.then) {
      found.then->state = State::live;
      found.then->ended = kNoStack;
    }
    return found;
  }

 private:
  bool keeps_ = false;
  uint64_t count_ = 0;
  std::deque<Record> kept_;
};

}  // namespace memguard
