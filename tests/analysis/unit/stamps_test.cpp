// The stamp that an address leads to, whatever the hints remember.
#include <gtest/gtest.h>

#include <thread>

#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

TEST(Stamps, AreThoseOfTheLiveBlockOrElseOfTheAllocation) {
  for_all(100, [] {
    constexpr Size kUnit = 256;
    constexpr Size kSpacing = 16 * kUnit;
    struct Allocation {
      Range range;
      bool is_pool = false;
      std::vector<Range> blocks;
    };
    TestTable table;
    std::array<Allocation, 3> model;
    for (int step = 0; step < 100; ++step) {
      const Size which = pick(0, model.size() - 1);
      Allocation& own = model[which];
      const Range block = Range::of(kBase + which * kSpacing + pick(0, 11) * kUnit, pick(1, 4 * kUnit));
      const auto taken = std::ranges::find_if(own.blocks, [&](Range old) { return old.intersects(block); });
      if (own.range.empty()) {
        own.range = Range::of(kBase + which * kSpacing, pick(8, 16) * kUnit);
        table.allocate(own.range.begin, own.range.size());
      } else if (pick(0, 14) == 0) {
        table.free(std::exchange(own, {}).range.begin, table.now());
      } else if (taken != own.blocks.end()) {
        table.end_block(taken->begin, kNoStack);
        own.blocks.erase(taken);
      } else {
        const bool fits = own.range.contains(block);
        REQUIRE(table.make_block({.address = block.begin, .size = block.size()}) == fits);
        if (fits) own.blocks.push_back(block);
        own.is_pool = own.is_pool || fits;
      }

      for (int look = 0; look < 4; ++look) {
        const Address address = kBase + pick(0, 47) * kUnit + pick(0, 1) * 100;
        const Allocation& there = model[(address - kBase) / kSpacing];
        const auto holder =
            std::ranges::find_if(there.blocks, [&](Range old) { return old.contains(address); });
        const bool in_block = holder != there.blocks.end();
        const Stamp* stamp = table.stamp_at(address);
        REQUIRE((stamp != nullptr) == there.range.contains(address));
        if (stamp == nullptr) continue;
        REQUIRE(stamp->range() == (in_block ? *holder : there.range));
        REQUIRE(stamp->has(Stamp::kBlock) == in_block);
        REQUIRE(stamp->has(Stamp::kPool) == (there.is_pool && !in_block));
        REQUIRE(stamp->serial == table.view().owner_at(address)->serial || stamp->has(Stamp::kPool));
      }
    }
  });
}

TEST(Stamps, ALargeBlockIsFoundBehindManyEndedOnes) {
  TestTable table;
  table.allocate(kBase, kMiB);
  for (Size i = 1; i <= 200; ++i) table.end_block(table.tensor(kBase + i * 512), kNoStack);
  table.tensor(kBase, 150 * 512);
  EXPECT_EQ(table.stamp_at(kBase + 149 * 512)->range(), Range::of(kBase, 150 * 512));
  EXPECT_TRUE(table.stamp_at(kBase + 150 * 512)->has(Stamp::kPool));
  EXPECT_EQ(table.view().block_at(kBase + 150 * 512).value().state, State::freed);
}

TEST(Stamps, AReservationHasOneWhileAnyOfItIsMapped) {
  TestTable table;
  const Range reservation = Range::of(kBase, 4 * kGranule);
  table.allocate(kBase, reservation.size(), Kind::reservation);
  EXPECT_EQ(table.stamp_at(kBase), nullptr);
  for (const Size i : {1, 3}) table.map(kBase + i * kGranule, kGranule);
  for (const Size i : {0, 1, 3}) EXPECT_EQ(table.stamp_at(kBase + i * kGranule)->range(), reservation);
  table.unmap(reservation, table.now());
  for (const Size i : {0, 1, 3}) EXPECT_EQ(table.stamp_at(kBase + i * kGranule), nullptr);
}

TEST(Stamps, ABlockIsAccessibleOnlyWhileItsMappingMayBeWritten) {
  TestTable table;
  table.allocate(kBase, kGranule, Kind::reservation);
  table.map(kBase, kGranule);
  EXPECT_TRUE(table.stamp_at(table.tensor(kBase))->has(Stamp::kAccessible));
  table.set_access(Range::of(kBase, kGranule), mask_of(0), Access::read);
  EXPECT_FALSE(table.stamp_at(kBase)->has(Stamp::kAccessible));
  table.end_block(kBase, kNoStack);
  EXPECT_FALSE(table.stamp_at(table.tensor(kBase))->has(Stamp::kAccessible));
}

TEST(Stamps, ALiveBlockKeepsItsOwnWhileAnotherThreadChangesItsNeighbours) {
  TestTable table;
  table.allocate(kBase, kMiB);
  const Range own = Range::of(table.tensor(kBase + 4096), 512);
  std::atomic<bool> done{false};
  std::thread allocator([&] {
    for (Size i = 0; i < 30'000; ++i)
      table.end_block(table.tensor(kBase + i % 7 * 512, 1 + i % 1024), kNoStack);
    done = true;
  });
  size_t wrong = 0;
  for (Size i = 0; !done; ++i) {
    const Stamp* stamp = table.stamp_at(own.begin + i % 512);
    if (stamp == nullptr || stamp->range() != own) ++wrong;
  }
  allocator.join();
  EXPECT_EQ(wrong, 0U);
}

}  // namespace
}  // namespace memguard::test
