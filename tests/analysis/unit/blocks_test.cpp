// Which of a pool's bytes are in a live block, in an ended one, or get no verdict.
#include <gtest/gtest.h>

#include <map>

#include "analysis/checks/fast_path.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

class Pool : public TestTable {
 public:
  explicit Pool(Size size = kGranule) { allocate(kBase, size); }
  bool make(Size offset, Size size, NewBlock block = {}) {
    block.address = kBase + offset;
    block.size = size;
    return make_block(block);
  }
  void end(Size offset) { end_block(kBase + offset, 7); }
  // "live", "ended" or "unknown"
  std::string_view at(Size offset) const {
    const std::optional<Record> block = view().block_at(kBase + offset);
    return !block || block->has(trait::kUnjudged) ? "unknown" : block->live() ? "live" : "ended";
  }
  Record seen(Size offset) const { return view().block_at(kBase + offset).value_or(Record{}); }
};

// An ended block whose bytes were handed out and given back again may be seen as ended or as unknown.
TEST(Blocks, FollowAnAllocatorThatKeepsItsWord) {
  for_all(60, [] {
    constexpr Size kSize = 400;
    struct Byte {
      Range block;  // the last that had it
      bool live = false;
      bool intact = false;  // none of that block's bytes have been handed out again
    };
    Pool pool(kSize);
    std::vector<Byte> model(kSize);
    for (int step = 0; step < 100; ++step) {
      const Size offset = pick(0, kSize / 4 - 1) * 4;
      const Range range = Range::of(offset, pick(1, std::min<Size>(30, kSize - offset)));
      const std::span bytes = std::span(model).subspan(offset, range.size());
      if (const auto taken = std::ranges::find(bytes, true, &Byte::live); taken != bytes.end()) {
        const Range ending = taken->block;
        pool.end(ending.begin);
        for (Size at = ending.begin; at < ending.end; ++at) model[at].live = false;
        continue;
      }
      REQUIRE(pool.make(offset, range.size()));
      for (Byte& byte : model) byte.intact = byte.intact && !byte.block.intersects(range);
      std::ranges::fill(bytes, Byte{range, true, true});
    }
    for (Size offset = 0; offset < kSize; ++offset) {
      const Byte& byte = model[offset];
      if (!byte.intact) {
        REQUIRE(pool.at(offset) == "unknown" || (pool.at(offset) == "ended" && !byte.block.empty()));
        continue;
      }
      REQUIRE(pool.at(offset) == (byte.live ? "live" : "ended"));
      REQUIRE(pool.seen(offset).range() == Range::of(kBase + byte.block.begin, byte.block.size()));
      REQUIRE(pool.blocks_clear({kBase + offset, kBase + byte.block.end}) == byte.live);
      REQUIRE(!pool.blocks_clear({kBase + offset, kBase + byte.block.end + 1}));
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
          REQUIRE(pool.at(at) != "ended" && pool.blocks_clear({kBase + at, kBase + begin + length}));
      }
    }
  });
}

TEST(Blocks, ADisputeEndsWithItsLastBlock) {
  Pool pool;
  pool.make(0, 4096, {.tensor = true});
  pool.make(0, 4096);
  pool.make(512, 512);
  for (const Size offset : {512, 0}) pool.end(offset);
  EXPECT_TRUE(pool.seen(0).live());
  EXPECT_EQ(pool.at(0), "unknown");
  pool.end(0);
  EXPECT_FALSE(pool.seen(0).live());
  pool.make(0, 64);
  pool.make(0, 64);  // the same again is no dispute
  EXPECT_EQ(pool.at(0), "live");
}

TEST(Blocks, TheLateEndOfAnEmptyBlockDoesNotEndARealOne) {
  Pool pool;
  pool.make(0, 0);
  pool.make(0, 64);
  pool.end(0);  // of either
  EXPECT_EQ(pool.at(0), "live");
  pool.make(0, 64);
  pool.end(0);
  EXPECT_TRUE(pool.seen(0).live());
  pool.end(0);
  EXPECT_FALSE(pool.seen(0).live());
}

TEST(Blocks, AnEndedBlockInAnothersSlackGetsNoVerdict) {
  Pool pool;
  for (const Size offset : {512, 1024}) {
    pool.make(offset, 512);
    pool.end(offset);
  }
  pool.make(0, 512, {.slack = 512});
  EXPECT_EQ(pool.at(512), "unknown");
  EXPECT_EQ(pool.at(1024), "ended");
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
  EXPECT_TRUE(table.view().block_at(kBase));
  EXPECT_FALSE(table.view().block_at(kBase + 64));
  table.allocate(kBase, 512);  // the mapping's end was not seen
  EXPECT_FALSE(table.view().block_at(kBase));
}

TEST(Blocks, OneThatWasOnceLargerCannotGrowIntoMemoryThatHasBeenUnmapped) {
  TestTable table;
  table.allocate(kBase, 2 * kGranule, Kind::reservation);
  for (const Size i : {0, 1}) table.map(kBase + i * kGranule, kGranule);
  for (const Size size : {2 * kGranule, Size{512}}) table.end_block(table.tensor(kBase, size), kNoStack);
  table.unmap(Range::of(kBase + kGranule, kGranule), table.now());
  EXPECT_FALSE(table.make_block({.address = kBase, .size = 2 * kGranule}));
  EXPECT_TRUE(table.make_block({.address = kBase, .size = kGranule}));
}

TEST(Blocks, APoolThatAGraphUsesHasNoEndedBlocks) {
  Pool pool;
  pool.make(0, 512, {.tensor = true, .captured = true});
  pool.end(0);
  EXPECT_EQ(pool.at(0), "unknown");
  pool.make(0, 256, {.tensor = true});  // after the capture
  EXPECT_EQ(pool.seen(0).traits, trait::kReplayed | trait::kTensor);
  pool.end(0);
  EXPECT_EQ(pool.at(0), "unknown");
}

TEST(Blocks, OfTooManyEndedOnesTheOlderAreForgotten) {
  constexpr Size kCount = 2 * Blocks::kMostEnded;
  Pool pool;
  pool.make(0, 8);
  for (Size i = 1; i <= kCount; ++i) {
    pool.make(i * 8, 8);
    pool.end(i * 8);
  }
  EXPECT_EQ(pool.at(0), "live");
  EXPECT_EQ(pool.at(8), "unknown");
  EXPECT_EQ(pool.at((kCount - Blocks::kMostEnded / 2 + 1) * 8), "ended");
}

}  // namespace
}  // namespace memguard::test
