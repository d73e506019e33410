#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "analysis/checks/fast_path.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

class Pool : public TestTable {
 public:
  explicit Pool(Size size = kGranule) { allocate(kBase, size); }
  bool make(Size offset, Size size, uint8_t traits = 0) {
    return make_block({.address = kBase + offset, .size = size, .traits = traits});
  }
  void end(Size offset) { end_block(kBase + offset, 7); }
  // "live", "ended" or "unknown"
  std::string_view at(Size offset) const {
    const std::optional<BlockSighting> block = sight_block(kBase + offset);
    return !block ? "unknown" : block->live ? "live" : "ended";
  }
  BlockSighting seen(Size offset) const { return sight_block(kBase + offset).value_or(BlockSighting{}); }
};

TEST(Blocks, FollowAnAllocatorThatKeepsItsWord) {
  for_all(60, [] {
    constexpr Size kSize = 400;
    Pool pool(kSize);
    std::map<Size, std::pair<Size, bool>> model;  // by offset: the size, and whether it lives
    for (int step = 0; step < 100; ++step) {
      const Size offset = pick(0, kSize - 1);
      const Range range = Range::of(offset, pick(1, std::min<Size>(30, kSize - offset)));
      const auto overlaps = [&](const auto& old) {
        return Range::of(old.first, old.second.first).intersects(range);
      };
      const auto taken =
          std::ranges::find_if(model, [&](const auto& old) { return old.second.second && overlaps(old); });
      if (taken != model.end()) {
        pool.end(taken->first);
        taken->second.second = false;
        continue;
      }
      REQUIRE(pool.make(offset, range.size()));
      std::erase_if(model, overlaps);
      model[offset] = {range.size(), true};
    }
    for (Size offset = 0; offset < kSize; ++offset) {
      const auto holder = std::ranges::find_if(model, [&](const auto& block) {
        return Range::of(block.first, block.second.first).contains(offset);
      });
      REQUIRE(pool.at(offset) == (holder == model.end()   ? "unknown"
                                  : holder->second.second ? "live"
                                                          : "ended"));
      if (holder == model.end()) continue;
      const BlockSighting block = pool.seen(offset);
      REQUIRE(block.range == Range::of(kBase + holder->first, holder->second.first));
      REQUIRE(block.serial == pool.view().block_at(kBase + offset)->serial);
    }
  });
}

TEST(Blocks, ABlockThatIsStillInUseIsNeverSeenAsEndedOrShorter) {
  for_all(200, [] {
    Pool pool(200);
    std::multimap<Size, Size> used;  // they may overlap, as those of an arena within a tensor do
    for (int step = 0; step < 40; ++step) {
      const Size offset = pick(0, 15) * 10;
      const Size size = pick(0, 4) * 10;
      const auto [same, other] = used.equal_range(offset);
      if (coin() && !used.empty()) {
        const auto ending = std::next(used.begin(), static_cast<ptrdiff_t>(pick(0, used.size() - 1)));
        pool.end(ending->first);
        used.erase(ending);
      } else if (std::none_of(same, other, [&](const auto& block) { return block.second == size; })) {
        pool.make(offset, size);
        used.emplace(offset, size);
      }
      for (const auto& [begin, length] : used) {
        for (Size at = begin; at < begin + length; at += 10)
          REQUIRE(pool.blocks_clear({kBase + at, kBase + begin + length}));
      }
    }
  });
}

TEST(Blocks, ADisputeEndsWithItsLastBlock) {
  Pool pool;
  pool.make(0, 4096, trait::kTensor);
  pool.make(0, 4096);
  pool.make(512, 512);
  for (const Size offset : {512, 0}) pool.end(offset);
  EXPECT_NE(pool.view().block_at(kBase), nullptr);
  EXPECT_EQ(pool.at(0), "unknown");
  pool.end(0);
  pool.make(0, 64);
  pool.make(0, 64);  // the same again is no dispute
  EXPECT_EQ(pool.at(0), "live");
}

TEST(Blocks, BadCallsLeaveTheOthersAlone) {
  Pool pool(4096);
  pool.allocate(kBase + 4096, 4096);
  pool.make(0, 64);
  pool.make(4096, 64);
  pool.make(4000, 64);
  pool.end(4000);
  EXPECT_FALSE(pool.make(4000, 200));
  EXPECT_FALSE(pool.make(4000, SIZE_MAX));
  EXPECT_FALSE(pool.make(8192, 1));
  EXPECT_FALSE(pool.make_block({.address = 0, .size = SIZE_MAX}));
  for (const Size offset : {1, 64, 9000}) pool.end(offset);
  EXPECT_EQ(pool.at(0), "live");
  EXPECT_EQ(pool.at(4096), "live");
  EXPECT_EQ(pool.at(4000), "unknown");
}

TEST(Blocks, EndWithAnyMappingUnderThem) {
  TestTable table;
  table.allocate(kBase, 4 * kGranule, Kind::reservation);
  for (const Size i : {0, 1, 2}) table.map(kBase + i * kGranule, kGranule);
  EXPECT_FALSE(table.make_block({.address = kBase + 2 * kGranule, .size = kGranule + 1}));
  EXPECT_TRUE(table.make_block({.address = kBase, .size = 64}));
  EXPECT_TRUE(table.make_block({.address = kBase + 64, .size = kGranule}));
  table.set_access(Range::of(kBase, 3 * kGranule), mask_of(1), Access::read);
  RangeCache cache;
  for (const Size i : {0, 1, 2})
    EXPECT_EQ(cache.flags_of(table, Range::of(kBase + i * kGranule, 1)) & flag::kPool,
              i < 2 ? flag::kPool : 0);
  table.unmap(Range::of(kBase + kGranule, kGranule), table.now());
  EXPECT_TRUE(table.sight_block(kBase));
  EXPECT_FALSE(table.sight_block(kBase + 64));
  table.allocate(kBase, 512);  // the mapping's end was not seen
  EXPECT_FALSE(table.sight_block(kBase));
}

TEST(Blocks, APoolThatAGraphUsesHasNoEndedBlocks) {
  Pool pool;
  pool.make(0, 512, trait::kTensor | trait::kReplayed);
  pool.end(0);
  EXPECT_EQ(pool.at(0), "unknown");
  pool.make(0, 256, trait::kTensor);  // after the capture
  EXPECT_TRUE(pool.seen(0).replayed && pool.seen(0).tensor);
  pool.end(0);
  EXPECT_EQ(pool.at(0), "unknown");
}

TEST(Blocks, AreUntouchedOnceForEachTimeThatTheyAreHandedOut) {
  Pool pool;
  pool.make(0, 512);
  const BlockSighting first = pool.seen(0);
  pool.end(0);
  pool.make(0, 512);
  EXPECT_FALSE(pool.touch_block(first));
  EXPECT_TRUE(pool.touch_block(pool.seen(0)));
  EXPECT_FALSE(pool.touch_block(pool.seen(0)));
  pool.make(512, 512);
  pool.note_unread_work();
  pool.make(1024, 512);
  EXPECT_FALSE(pool.touch_block(pool.seen(512)));
  EXPECT_TRUE(pool.touch_block(pool.seen(1024)));
}

TEST(Blocks, ThoseThatEndedFirstAreForgottenFirst) {
  Pool pool;
  pool.make(0, 8);
  for (Size i = 1; i <= Blocks::kMostEnded; ++i) {
    pool.make(i * 8, 8);
    pool.end(i * 8);
  }
  EXPECT_EQ(pool.at(8), "ended");
  pool.end(0);
  EXPECT_EQ(pool.at(8), "unknown");
  EXPECT_EQ(pool.at(0), "ended");
  EXPECT_EQ(pool.at(Blocks::kMostEnded * 8), "ended");
}

TEST(Blocks, AReaderSeesEachSizeWithItsOwnSerial) {
  Pool pool;
  const auto size_for = [](uint64_t serial) { return 1 + serial % 100; };
  std::atomic<bool> done{false};
  std::thread writer([&] {
    for (int i = 0; i < 30'000; ++i) {
      pool.make(0, size_for(pool.ticket() + 1));
      pool.end(0);
    }
    done = true;
  });
  size_t wrong = 0;
  while (!done) {
    const std::optional<BlockSighting> block = pool.sight_block(kBase);
    if (block && block->range.size() != size_for(block->serial)) ++wrong;
  }
  writer.join();
  EXPECT_EQ(wrong, 0U);
}

}  // namespace
}  // namespace memguard::test
