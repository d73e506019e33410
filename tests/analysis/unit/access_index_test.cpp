// The index of pending accesses, and their outline, against a linear search.
#include <gtest/gtest.h>

#include <set>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

using Item = AccessIndex::Item;

// Few enough that the same place comes again, and of sizes on both sides of each level's limit.
Range any_place() {
  const Size size = (Size{1} << pick(0, 3) * pick(0, 11)) + pick(0, 1);
  return Range::of(kBase - size * pick(0, 1) + pick(0, 3), size);
}

bool is_found_by(const Item& item, unsigned kinds, Range range) {
  const MemoryAccess& access = item.contender.access;
  const unsigned kind = access.how == How::read    ? AccessIndex::kReads
                        : access.how == How::write ? AccessIndex::kWrites
                                                   : AccessIndex::kPointers;
  const bool by_address = kind == AccessIndex::kPointers && access.traits == 0;
  return (kinds & kind) != 0 &&
         (by_address ? range.contains(access.address) : range.intersects(access.bytes));
}

TEST(Outline, HasAllThatTheIndexWouldFind) {
  for_all(200, [] {
    Outline outline;
    std::vector<Item> all;
    const auto scattered = [] { return Range::of(kBase + pick(0, 4000), pick(1, 40)); };
    for (int i = 0; i < 30; ++i) {
      const Range bytes = scattered();
      all.push_back({{{.bytes = bytes, .address = bytes.begin, .how = static_cast<How>(pick(0, 4))}}});
      outline.add(all.back().contender.access);
      const auto kinds = static_cast<unsigned>(pick(1, AccessIndex::kAll));
      const Range range = scattered();
      const auto is_found = [&](const Item& item) { return is_found_by(item, kinds, range); };
      ASSERT_TRUE(outline.may_have(kinds, range) || std::ranges::none_of(all, is_found));
    }
  });
}

TEST(Outline, LeavesOutOtherSlicesOfTheSameBuffers) {
  Outline outline;
  const std::array<Address, 3> buffers = {kBase, kBase + kGiB, kBase + 2 * kGiB};
  for (Size at = 0; at < 4096; at += 256) {
    for (const Address buffer : buffers)
      outline.add({.bytes = Range::of(buffer + at, 256), .how = How::write});
  }
  for (const Address buffer : buffers) {
    EXPECT_TRUE(outline.may_have(AccessIndex::kAll, Range::of(buffer + 4095, 256)));
    EXPECT_FALSE(outline.may_have(AccessIndex::kAll, Range::of(buffer + 4096, 256)));
  }
}

TEST(AccessIndex, FindsWhatALinearSearchFinds) {
  for_all(100, [] {
    AccessIndex index;
    std::vector<Item> all;
    for (Tick tick = 1; tick <= 80; ++tick) {
      const Range bytes = any_place();
      const MemoryAccess access{.bytes = bytes,
                                .address = bytes.begin,
                                .how = static_cast<How>(pick(0, 4)),
                                .traits = static_cast<uint8_t>(coin() ? MemoryAccess::kInBlock : 0)};
      const Item item{.contender = {access}, .tick = tick, .stream = pick(0, 1)};
      std::erase_if(all, [&](const Item& old) {
        const MemoryAccess& was = old.contender.access;
        return old.stream == item.stream && was.how == access.how && was.traits == access.traits &&
               was.address == access.address && AccessIndex::place_of(was) == AccessIndex::place_of(access);
      });
      all.push_back(item);
      index.add(item);

      const auto kinds = static_cast<unsigned>(pick(1, AccessIndex::kAll));
      const Range range = any_place();
      const bool erases = pick(0, 9) == 0;
      std::multiset<Tick> expected;
      std::erase_if(all, [&](const Item& each) {
        if (is_found_by(each, kinds, range)) expected.insert(each.tick);
        return erases && expected.contains(each.tick);
      });
      std::multiset<Tick> found;
      index.each(kinds, range, [&](const Item& each) {
        found.insert(each.tick);
        return erases ? AccessIndex::Next::erase : AccessIndex::Next::keep;
      });
      REQUIRE(found == expected && index.size() == all.size());
    }
  });
}

TEST(AccessIndex, KeepsAccessesToTheSameBytesApartIfTheRulesTellThemApart) {
  const Item plain{.contender = {{Range::of(kBase, 80), kBase}}};
  std::array<Item, 5> items = {plain, plain, plain, plain, plain};
  items[1].contender.opaque = true;
  items[2].contender.rows = Rows({kBase, Claim::device, 64}, {16, 2});
  items[3].judged = false;
  AccessIndex index;
  for (const Item& item : items) index.add(item);
  EXPECT_EQ(index.size(), 4U);
  size_t visits = 0;
  index.each(AccessIndex::kAll, {0, kLastAddress},
             [&](const Item&) { return ++visits == 2 ? AccessIndex::Next::stop : AccessIndex::Next::keep; });
  EXPECT_EQ(visits, 2U);
}

}  // namespace
}  // namespace memguard::test
