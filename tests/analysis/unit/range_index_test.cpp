#include "analysis/memory/index/range_index.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <thread>

namespace memguard::test {
namespace {

constexpr Size kSlot = 64;

void expect_same_answers(const RangeIndex& index, const std::map<Address, Address>& model, Address address) {
  const auto after = model.upper_bound(address);
  const bool any_before = after != model.begin();
  const bool inside = any_before && std::prev(after)->second > address;
  RangeIndex::Sighting seen;
  ASSERT_TRUE(index.try_find(address, seen));
  ASSERT_EQ(seen.entry.range.begin, inside ? std::prev(after)->first : 0);
  ASSERT_EQ(index.last_from(address).value_or(RangeIndex::Entry{}).range.begin,
            any_before ? std::prev(after)->first : 0);

  RangeIndex::Cursor cursor = index.seek(address);
  auto expected = inside ? std::prev(after) : after;
  for (int steps = 0; steps < 3 && expected != model.end(); ++steps, ++expected, cursor.advance()) {
    ASSERT_TRUE(cursor);
    ASSERT_EQ((*cursor).range, (Range{expected->first, expected->second}));
  }
  ASSERT_EQ(static_cast<bool>(cursor), expected != model.end());
}

TEST(RangeIndex, AgreesWithAMapWhileItGrowsAndEmpties) {
  constexpr Size kSlots = 3000;
  std::mt19937_64 random(1);
  RangeIndex index;
  std::map<Address, Address> model;
  for (const unsigned percent_added : {90U, 50U, 0U, 70U, 0U}) {
    for (int step = 0; step < (percent_added == 0 ? 40000 : 8000); ++step) {
      const Address begin = (1 + random() % kSlots) * kSlot;
      if (random() % 100 < percent_added) {
        index.put({{begin, model[begin] = begin + 1 + random() % kSlot}});
      } else {
        index.erase(begin);
        model.erase(begin);
      }
      ASSERT_NO_FATAL_FAILURE(expect_same_answers(index, model, random() % ((kSlots + 3) * kSlot)));
    }
  }
  expect_same_answers(index, model, kLastAddress);
}

TEST(RangeIndex, AnEntryThatIsReplacedMayMoveAnywhereBetweenItsNeighbours) {
  constexpr Size kEntries = 500;
  std::mt19937_64 random(1);
  RangeIndex index;
  std::map<Address, Address> model;
  for (Size i = 1; i <= kEntries; ++i) index.put({{i * kSlot, model[i * kSlot] = i * kSlot + 1}});
  for (int step = 0; step < 5000; ++step) {
    const auto old = std::next(model.begin(), static_cast<ptrdiff_t>(1 + random() % (kEntries - 2)));
    const Address lowest = std::prev(old)->second;
    const Address begin = lowest + random() % (std::next(old)->first - lowest);
    index.replace(old->first, {{begin, begin + 1}});
    model.erase(old);
    model[begin] = begin + 1;
    for (const Address address : {begin, Address{random() % (kEntries * kSlot)}})
      ASSERT_NO_FATAL_FAILURE(expect_same_answers(index, model, address));
  }
}

TEST(RangeIndex, FindsTheNearestLiveEntriesAmongManyOthers) {
  constexpr Size kSlots = 5000;
  std::mt19937_64 random(1);
  RangeIndex index;
  std::set<Address> live;
  const auto begin_of = [](std::optional<RangeIndex::Entry> entry) { return entry ? entry->range.begin : 0; };
  for (int step = 0; step < 60000; ++step) {
    // Few are live, so that whole nodes have none.
    const bool ends_one = live.size() > random() % 8;
    const Address begin = ends_one ? *std::next(live.begin(), static_cast<ptrdiff_t>(random() % live.size()))
                                   : (1 + random() % kSlots) * kSlot;
    const bool is_live = !ends_one && random() % 4 == 0;
    live.erase(begin);
    if (is_live) live.insert(begin);
    index.put({Range::of(begin, kSlot), 0, is_live ? RangeIndex::kLive : 0});
    if (!is_live && random() % 100 < (step / 10000 % 2 == 0 ? 10U : 95U)) index.erase(begin);

    const Address address = random() % ((kSlots + 3) * kSlot);
    const auto above = live.lower_bound(address - address % kSlot);
    const auto after = live.upper_bound(address);
    ASSERT_EQ(begin_of(index.next_live(address)), above != live.end() ? *above : 0);
    ASSERT_EQ(begin_of(index.last_live(address)), after != live.begin() ? *std::prev(after) : 0);
  }
}

TEST(RangeIndex, AddressesThatMoveOnReuseItsNodes) {
  RangeIndex index;
  Size settled = 0;
  for (Address i = 1; i < 100000; ++i) {
    index.put({Range::of(i * kSlot, kSlot)});
    if (i > 1000) index.erase((i - 1000) * kSlot);
    if (i == 5000) settled = index.bytes();
  }
  EXPECT_EQ(index.bytes(), settled);
}

TEST(RangeIndex, AStampChangesWithItsEntry) {
  RangeIndex index;
  index.put({Range::of(kSlot, kSlot), 1, 1});
  RangeIndex::Sighting seen;
  ASSERT_TRUE(index.try_find(kSlot, seen));
  index.put({Range::of(2 * kSlot, kSlot)});
  EXPECT_EQ(seen.stamp->load(), seen.stamp_value);
  index.put({Range::of(kSlot, kSlot), 1, 0});
  EXPECT_NE(seen.stamp->load(), seen.stamp_value);
}

TEST(RangeIndex, AReaderIsNeverToldWrongWhileAWriterSplitsNodes) {
  constexpr Address kKept = 200;
  RangeIndex index;
  for (Address i = 1; i <= kKept; ++i)
    index.put({Range::of(i * 64 * kSlot, kSlot), static_cast<uint32_t>(i)});
  std::atomic<bool> done{false};
  std::thread writer([&] {
    for (int round = 0; round < 10; ++round) {
      for (Address i = 1; i < kKept * 64; ++i) {
        if (i % 64 != 0) round % 2 == 0 ? index.put({Range::of(i * kSlot, kSlot)}) : index.erase(i * kSlot);
      }
    }
    done = true;
  });
  int wrong = 0;
  for (Address turn = 0; !done; ++turn) {
    const Address i = turn % kKept + 1;
    RangeIndex::Sighting seen;
    if (index.try_find(i * 64 * kSlot + 1, seen) && seen.entry.record != i) ++wrong;
  }
  writer.join();
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace memguard::test
