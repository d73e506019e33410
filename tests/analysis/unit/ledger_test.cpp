// The ledger against sums over the records themselves.
#include "analysis/memory/ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace memguard {
namespace {

using Sums = std::map<Ledger::Site, Size>;

Record live(Kind kind, StackId made, Size size, int16_t device = 0) {
  return {.size = size, .made = made, .device = device, .kind = kind, .state = State::live};
}

Sums sums_of(const std::vector<Ledger::Entry>& entries) {
  Sums sums;
  for (const Ledger::Entry& entry : entries) sums[entry.site] += entry.bytes;
  return sums;
}

TEST(Ledger, KnowsEachDevicesPeakAndWhoHeldItThen) {
  std::mt19937 random(1);
  Ledger ledger;
  std::vector<Record> records;
  std::array<Size, 2> peaks{};
  std::array<Sums, 2> at_peaks;
  for (int step = 0; step < 3000; ++step) {
    if (records.size() > random() % (1 + step / 20)) {
      const auto gone = records.begin() + static_cast<ptrdiff_t>(random() % records.size());
      ledger.change(*gone, {});
      records.erase(gone);
    } else {
      ledger.change({}, records.emplace_back(live(Kind::plain, 1 + random() % 9, 1 + random() % 999,
                                                  static_cast<int16_t>(random() % 2))));
    }
    for (const int device : {0, 1}) {
      Sums sums;
      Size total = 0;
      for (const Record& record : records) {
        if (record.device != device) continue;
        sums[{record.made, record.device, record.kind}] += record.size;
        total += record.size;
      }
      if (total > peaks[device]) at_peaks[device] = sums;
      peaks[device] = std::max(peaks[device], total);
      ASSERT_EQ(sums_of(ledger.entries_at_peak(device)), at_peaks[device]) << step;
    }
  }
  EXPECT_EQ(ledger.devices().at(1).peak, peaks[1]);
  const std::vector<Ledger::Sample> samples = ledger.samples();
  EXPECT_LE(samples.size(), Ledger::kMostSamples);
  EXPECT_GT(samples.size(), 1U);
  EXPECT_TRUE(std::ranges::is_sorted(samples, {}, &Ledger::Sample::time));
  EXPECT_EQ(sums_of(samples.back().largest), sums_of(ledger.entries()));
}

TEST(Ledger, CountsAPoolsBytesOnceAsBlocksOrAsCached) {
  Ledger ledger;
  const Record plain = live(Kind::plain, 1, 1000);
  Record pool = plain;
  pool.traits = trait::kPool;
  ledger.change({}, plain);
  ledger.change(plain, pool);
  ledger.change({}, live(Kind::block, 2, 300));
  EXPECT_EQ(sums_of(ledger.entries()), (Sums{{{.device = 0}, 700}, {{2, 0, Kind::block}, 300}}));
  EXPECT_EQ(ledger.devices().at(0).peak, 1000U);
}

TEST(Ledger, OnlyASiteThatKeepsRisingIsGrowing) {
  constexpr StackId kWeights = 1;
  constexpr StackId kActivations = 2;
  constexpr StackId kLosses = 3;
  Ledger ledger;
  for (int layer = 0; layer < 20; ++layer) ledger.change({}, live(Kind::plain, kWeights, 500));
  for (int step = 0; step < 5; ++step) {
    for (int layer = 0; layer < 20 && step != 0; ++layer)
      ledger.change(live(Kind::plain, kActivations, 100), {});
    ledger.change({}, live(Kind::plain, kLosses, 1));
    for (int layer = 0; layer < 20; ++layer) ledger.change({}, live(Kind::plain, kActivations, 100));
  }
  ASSERT_EQ(ledger.entries().size(), 3U);
  for (const Ledger::Entry& entry : ledger.entries()) EXPECT_EQ(entry.growing, entry.site.made == kLosses);
}

}  // namespace
}  // namespace memguard
