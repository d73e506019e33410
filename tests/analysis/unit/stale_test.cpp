// When a kernel's argument names memory that has ended, and the correct arguments that look the same.
#include "analysis/order/kernels/stale.h"

#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct StalePointers : testing::Test {
  static constexpr Address kPool = kBase + kMiB;

  StalePointers() { table.allocate(kPool, kMiB); }

  std::optional<Cause> cause(const Kernel& kernel, Address address) const {
    const std::optional<Verdict> verdict = stale_pointer(table.view(), use_of(&kernel, address, 0));
    return verdict ? std::optional(verdict->cause) : std::nullopt;
  }
  Address ended(Address address) {
    table.end_block(table.tensor(address), kNoStack);
    return address;
  }

  TestTable table;
  const Kernel typed = kernel_of("f(float*)", 1);
  const Kernel small{"f(View)", std::vector<Parameter>{{0, 32}}};
};

TEST_F(StalePointers, AreThoseIntoAnEndedBlockOrAllocation) {
  EXPECT_EQ(cause(typed, ended(kPool) + 4), Cause::block_ended);
  for (const Address sound : {table.tensor(kPool), kPool + 8192, Address{0}, kHost})
    EXPECT_FALSE(cause(typed, sound));
  table.free(kPool, table.now());
  EXPECT_EQ(cause(typed, kPool + 8192), Cause::freed);
}

TEST_F(StalePointers, TheEndOfALiveBlockIsNoneUnlessTheKernelIsKnownToUseIt) {
  const Kernel copy("cupy_copy__float32_float32", std::vector<Parameter>{{0, 32}, {32, 32}, {64, 24}});
  table.tensor(kPool);
  EXPECT_FALSE(cause(typed, ended(kPool + 512)));
  EXPECT_EQ(cause(typed, kPool + 516), Cause::block_ended);
  EXPECT_EQ(cause(copy, kPool + 512), Cause::block_ended);
}

TEST_F(StalePointers, ASmallStructMustHaveTheVeryStartWithALowHalf) {
  EXPECT_EQ(cause(small, ended(kPool)), Cause::block_ended);
  EXPECT_FALSE(cause(small, kPool + 4));
  table.allocate(kBase, 4096);
  table.free(kBase, table.now());
  EXPECT_EQ(cause(typed, kBase), Cause::freed);
  EXPECT_FALSE(cause(small, kBase));
}

TEST_F(StalePointers, LargeStructsAndGetrfHaveNone) {
  EXPECT_FALSE(cause(Kernel("f(Params)", std::vector<Parameter>{{0, 40}}), ended(kPool)));
  EXPECT_FALSE(cause(kernel_of("void getrf_pivot<float>(float*)", 1), kPool));
}

TEST_F(StalePointers, APagedCachesBaseIsOneOnlyOnceNothingIsMapped) {
  constexpr Address kCache = kBase + 64 * kMiB;
  table.allocate(kCache, 2 * kGranule, Kind::reservation);
  for (const Size i : {0, 1}) table.map(kCache + i * kGranule, kGranule);
  table.unmap(Range::of(kCache, kGranule), table.now());
  EXPECT_FALSE(cause(typed, kCache));
  table.unmap(Range::of(kCache + kGranule, kGranule), table.now());
  EXPECT_EQ(cause(typed, kCache), Cause::freed);
}

TEST_F(StalePointers, ABlockIsNoneOnceItsPoolIsAGraphs) {
  EXPECT_EQ(cause(typed, ended(kPool)), Cause::block_ended);
  table.make_block({.address = kPool + 1024, .size = 512, .tensor = true, .captured = true});
  EXPECT_FALSE(cause(typed, kPool));
}

}  // namespace
}  // namespace memguard::test
