#include "analysis/explain/holders.h"

#include <algorithm>

namespace memguard {
namespace {

constexpr size_t kMostHoldersAtPeak = 8;
constexpr size_t kMostSitesInTimeline = 6;

// Numbers the lines that sites lead to. One line of a script reaches the allocator by many stacks.
class Lines {
 public:
  explicit Lines(const StackSource& stacks) : stacks_(stacks) {}

  size_t number_of(const Ledger::Site& site) {
    const auto [known, is_new] = by_site_.try_emplace(site);
    if (!is_new) return known->second;
    const Stack stack = site.made != kNoStack ? stacks_(site.made) : Stack{};
    const Frame* frame = own_frame(stack);
    const bool has_line = frame != nullptr && !frame->file.empty();
    const Ledger::Site rest{has_line ? kNoStack : site.made, site.device, site.kind};
    const auto line = by_line_.try_emplace({rest, has_line ? place_text(*frame) : ""}, sites_.size()).first;
    if (line->second == sites_.size()) sites_.push_back(site);
    return known->second = line->second;
  }

  std::vector<Ledger::Entry> merged(const std::vector<Ledger::Entry>& entries) {
    std::map<size_t, Ledger::Entry> sums;
    for (const Ledger::Entry& entry : entries) {
      const size_t number = number_of(entry.site);
      Ledger::Entry& sum = sums.try_emplace(number, Ledger::Entry{sites_[number]}).first->second;
      sum = {sum.site, sum.count + entry.count, sum.bytes + entry.bytes, sum.growing || entry.growing};
    }
    std::vector<Ledger::Entry> all;
    all.reserve(sums.size());
    for (const auto& [number, sum] : sums) all.push_back(sum);
    return all;
  }

 private:
  const StackSource& stacks_;
  std::map<Ledger::Site, size_t> by_site_;
  std::map<std::pair<Ledger::Site, std::string>, size_t> by_line_;
  std::vector<Ledger::Site> sites_;  // the first of each line
};

void sort_largest_first(std::vector<Ledger::Entry>& entries) {
  std::ranges::sort(entries, {},
                    [](const Ledger::Entry& entry) { return std::pair(~entry.bytes, entry.site); });
}

Holder holder_of(const Ledger::Entry& entry, const StackSource& stacks) {
  const Ledger::Site& site = entry.site;
  return {std::string(site.kind_name()),
          site.device >= 0 ? std::optional<uint64_t>(site.device) : std::nullopt,
          entry.count,
          entry.bytes,
          entry.growing,
          site.made != kNoStack ? stacks(site.made) : Stack{}};
}

Timeline timeline_of(std::vector<Ledger::Sample> samples, const StackSource& stacks) {
  Lines lines(stacks);
  std::vector<Ledger::Entry> highs;
  for (Ledger::Sample& sample : samples) {
    sample.largest = lines.merged(sample.largest);
    highs.insert(highs.end(), sample.largest.begin(), sample.largest.end());
  }
  sort_largest_first(highs);
  Timeline timeline;
  std::vector<Ledger::Site> shown;
  for (const Ledger::Entry& high : highs) {
    if (shown.size() == kMostSitesInTimeline || std::ranges::count(shown, high.site) != 0) continue;
    shown.push_back(high.site);
    timeline.sites.push_back(holder_of({high.site, high.count, high.bytes}, stacks));
  }
  for (const Ledger::Sample& sample : samples) {
    Timeline::Sample& out = timeline.samples.emplace_back(Timeline::Sample{sample.time, sample.total});
    for (const Ledger::Site& site : shown) {
      const auto found = std::ranges::find(sample.largest, site, &Ledger::Entry::site);
      out.by_site.push_back(found != sample.largest.end() ? found->bytes : 0);
    }
  }
  return timeline;
}

}  // namespace

std::vector<Holder> holders_of(std::vector<Ledger::Entry> entries, const StackSource& stacks, size_t most) {
  // Sorted before too, so that a line is shown with the stack that holds the most.
  sort_largest_first(entries);
  entries = Lines(stacks).merged(entries);
  sort_largest_first(entries);
  std::vector<Holder> holders(std::min(entries.size(), most));
  for (size_t i = 0; i < holders.size(); ++i) holders[i] = holder_of(entries[i], stacks);
  return holders;
}

Usage usage_of(const Table& table, const StackSource& stacks) {
  Usage usage;
  std::vector<std::vector<Ledger::Entry>> at_peaks;
  std::vector<Ledger::Sample> samples;
  {
    const Table::View view = table.view();
    for (const auto& [ordinal, device] : view.ledger().devices()) {
      if (ordinal == kNoDevice) continue;
      usage.peaks.push_back({static_cast<uint64_t>(ordinal), device.peak, device.peak_time});
      at_peaks.push_back(view.ledger().entries_at_peak(ordinal));
    }
    samples = view.ledger().samples();
  }
  for (size_t i = 0; i < at_peaks.size(); ++i)
    usage.peaks[i].holders = holders_of(std::move(at_peaks[i]), stacks, kMostHoldersAtPeak);
  usage.timeline = timeline_of(std::move(samples), stacks);
  return usage;
}

Ledger ledger_of(const Snapshot& snapshot) {
  Ledger ledger;
  for (const Record& record : snapshot.records) ledger.change({}, record);
  return ledger;
}

}  // namespace memguard
