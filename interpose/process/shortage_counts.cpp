#include "interpose/process/shortage_counts.h"

#include <bit>
#include <utility>

#include "analysis/memory/shared/layout.h"

namespace memguard {

// The failure that a program dies of is its last, so later ones get records too: at each power of two, and
// after a pause that grows with the number of records.
std::optional<ShortageLabel> ShortageCounts::count(StackId stack) {
  constexpr size_t kMostSites = 64;
  constexpr uint64_t kPausePerRecord = 100'000;
  const std::lock_guard lock(mutex_);
  if (published_ == nullptr) published_ = table_.publish_number(layout::kShortagesNumber, 0);
  ++*published_;
  const StackId key = sites_.size() < kMostSites || sites_.contains(stack) ? stack : kNoStack;
  Site& site = sites_.try_emplace(key, Site{{sites_.size() + 1}}).first->second;
  const uint64_t now = microseconds_now();
  if (!std::has_single_bit(++site.label.count) && now - site.logged_at < records_ * kPausePerRecord)
    return std::nullopt;
  site.logged = site.label.count;
  site.logged_at = now;
  ++records_;
  return site.label;
}

void ShortageCounts::flush() {
  const std::lock_guard lock(mutex_);
  for (auto& [stack, site] : sites_) {
    if (std::exchange(site.logged, site.label.count) != site.label.count)
      log_.record(memory_repeats_record(log_.origin(), site.label));
  }
}

}  // namespace memguard
