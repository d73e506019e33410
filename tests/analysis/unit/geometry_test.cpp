#include <gtest/gtest.h>

#include <algorithm>

#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

TEST(Geometry, RowsAgreeWithAListOfTheirBytes) {
  for_all(500, [] {
    const Extent extent = any_extent();
    const Endpoint end = any_endpoint(kBase, 50, extent);
    const Rows rows(end, extent);
    const std::vector<Address> bytes = bytes_of(end, extent);
    REQUIRE((rows.span() == Range{bytes.front(), bytes.back() + 1}));
    for (Address at = bytes.front() - 2; at < bytes.back() + 3; ++at) {
      const auto next = std::lower_bound(bytes.begin(), bytes.end(), at);
      REQUIRE(rows.next_byte(at) == (next == bytes.end() ? rows.span().end : *next));
      REQUIRE(rows.count_before(at) == (next - bytes.begin()) / extent.width);
    }
  });
}

TEST(Geometry, IntersectionIsExact) {
  int crossing = 0;
  int interleaved = 0;
  for_all(6000, [&] {
    const Extent extent{pick(1, 3), pick(1, 5), pick(1, 3)};
    const Endpoint a = any_endpoint(kBase, 60, extent);
    Endpoint b = any_endpoint(kBase, 60, extent);
    if (coin()) b = {b.base, a.claim, a.pitch, a.slice_rows, a.offset};
    const std::vector<Address> mine = bytes_of(a, extent);
    const std::vector<Address> theirs = bytes_of(b, extent);
    const bool shared =
        std::find_first_of(mine.begin(), mine.end(), theirs.begin(), theirs.end()) != mine.end();
    REQUIRE(Rows(a, extent).intersects(Rows(b, extent)) == shared);
    crossing += shared ? 1 : 0;
    interleaved += !shared && Rows(a, extent).span().intersects(Rows(b, extent).span()) ? 1 : 0;
  });
  EXPECT_GT(crossing, 500);
  EXPECT_GT(interleaved, 500);
}

TEST(Geometry, IntersectionOfABillionRowsWithDifferentPitches) {
  const Extent extent{1, 1'000'000'000};
  const Rows even({kBase, Claim::device, 6}, extent);
  EXPECT_FALSE(even.intersects(Rows({kBase + 1, Claim::device, 4}, extent)));
  EXPECT_TRUE(even.intersects(Rows({kBase + 2, Claim::device, 4}, extent)));
}

TEST(Geometry, SimplifyingKeepsEveryByteAndItsOrder) {
  for_all(1000, [] {
    const Extent extent = any_extent();
    const Transfer transfer{any_endpoint(kBase, 9, extent), any_endpoint(kHost, 9, extent), extent};
    const Transfer simple = simplified(transfer);
    for (const Side side : kSides) {
      REQUIRE(simple[side].offset == Offset{} && is_ordered(simple[side], simple.extent));
      REQUIRE(bytes_of(simple[side], simple.extent) == bytes_of(transfer[side], extent));
    }
  });
}

TEST(Geometry, DenseSlicesBecomeOneRow) {
  const Transfer dense{{kBase, Claim::device, 8, 4}, {kHost, Claim::host, 8, 4}, {8, 4, 3}};
  EXPECT_EQ(simplified(dense).extent, (Extent{96}));
}

TEST(Geometry, OverflowIsNoticedInEveryTerm) {
  const Size huge = Size{1} << 63;
  EXPECT_TRUE(bounds_of({kBase}, {UINT64_MAX}).end.overflowed());
  EXPECT_TRUE(bounds_of({kBase, Claim::device, huge}, {1, 3}).end.overflowed());
  EXPECT_TRUE(bounds_of({kBase, Claim::device, 4, huge}, {1, 1, 2}).end.overflowed());
  EXPECT_TRUE(bounds_of({kBase, Claim::device, 4, 1, {0, huge}}, {1}).end.overflowed());
  EXPECT_FALSE(bounds_of({kBase, Claim::device, huge}, {1}).end.overflowed());
}

}  // namespace
}  // namespace memguard::test
