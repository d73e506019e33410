// What a graph's launch does to memory, and which of its pointers have gone stale since they were set.
#include "analysis/order/kernels/replay.h"

#include <gtest/gtest.h>

#include <set>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Replays : testing::Test, Queues {
  using Stale = std::map<Address, Cause>;
  static constexpr Address kPool = kBase + kMiB;

  Replays() { table.allocate(kPool, kMiB); }

  static KernelNode node(const Kernel& kernel, const std::vector<Address>& words) {
    return {.kernel = &kernel, .arguments = arguments_of(kernel, words)};
  }
  Stale run() {
    std::vector<Use> uses;
    list.start(table, 1);
    replay.add_to(list, uses);
    Stale stale;
    for (const Use& use : uses) {
      if (const std::optional<Verdict> verdict = stale_pointer(table.view(), use))
        stale[use.transfer.destination.base] = verdict->cause;
    }
    return stale;
  }
  std::multiset<std::pair<Address, How>> accesses() {
    EXPECT_EQ(run(), Stale{});
    std::multiset<std::pair<Address, How>> all;
    for (const MemoryAccess& access : list.all()) all.emplace(access.address, access.how);
    return all;
  }

  Replay replay{table};
  const Kernel one = kernel_of("one(float*)", 1);
  const Kernel two = kernel_of("two(float*, float*)", 2);
};

TEST_F(Replays, HaveEachPointerOfTheirPresentNodesOnce) {
  for (Size i = 0; i < 6; ++i) table.tensor(kPool + i * 1024);
  const auto any_block = [] { return kPool + pick(0, 5) * 1024; };
  for_all(50, [&] {
    Replay changed(table);
    std::vector<KernelNode> nodes;
    for (int step = 0; step < 30; ++step) {
      if (!nodes.empty() && coin()) {
        std::swap(nodes[pick(0, nodes.size() - 1)], nodes.back());
        changed.change(nodes.back(), -1);
        nodes.pop_back();
      } else {
        changed.change(nodes.emplace_back(node(two, {any_block(), any_block()})), 1);
      }
      std::set<Address> expected;
      for (const KernelNode& each : nodes)
        expected.insert({each.arguments[0].address, each.arguments[1].address});
      std::vector<Use> stale;
      list.start(table, 1);
      changed.add_to(list, stale);
      std::multiset<Address> found;
      for (const MemoryAccess& access : list.all()) found.insert(access.address);
      REQUIRE(std::ranges::equal(found, expected) && stale.empty());
      REQUIRE(changed.has_opaque_kernel() == !nodes.empty());
    }
  });
}

TEST_F(Replays, OnlyTheFirstLaunchIsANewBlocksFirstUse) {
  replay.change(node(one, {table.tensor(kPool)}), 1);
  for (const bool is_first : {true, false, false}) {
    EXPECT_EQ(run(), Stale{});
    EXPECT_EQ(list.all()[0].has(MemoryAccess::kFirstUse), is_first);
  }
}

TEST_F(Replays, ALaterLaunchMeetsTheStreamsThatHaveComeSince) {
  replay.change(node(one, {table.tensor(kPool)}), 1);
  for (int launch = 0; launch < 2; ++launch) EXPECT_EQ(run(), Stale{});
  EXPECT_EQ(list.rivals(), 0U);
  table.stamp_at(kPool)->join(2, false);
  EXPECT_EQ(run(), Stale{});
  EXPECT_EQ(list.rivals(), 2U);
  table.stamp_at(kPool)->part(3, true);
  EXPECT_EQ(run(), Stale{});
  EXPECT_EQ(table.stamp_at(kPool)->users, 1U);
}

TEST_F(Replays, CopiesReadAndWriteUntilTheyAreTakenOut) {
  const Use plain{linear(kPool, kPool + 512, 64)};
  const Use with_rows{{{kPool + 1024, Claim::device, 64}, {kPool + 2048, Claim::device, 64}, {16, 4}}};
  replay.change(plain, 1);
  replay.change(with_rows, 1);
  EXPECT_EQ(accesses().size(), 4U);
  EXPECT_EQ(list.rows().size(), 2U);
  replay.change(with_rows, -1);
  EXPECT_EQ(accesses(), (std::multiset{std::pair(kPool, How::write), std::pair(kPool + 512, How::read)}));
  replay.change(plain, -1);
  EXPECT_TRUE(accesses().empty());
}

TEST_F(Replays, OnlyTheProgramsOwnKernelWithAnAddressIsOpaque) {
  const Kernel built_in = kernel_of("f(float*)", 1, Maker::framework);
  replay.change(node(built_in, {kPool}), 1);
  replay.change(node(one, {0}), 1);
  EXPECT_FALSE(replay.has_opaque_kernel());
  const Kernel unread = kernel_of("unread", 0);
  replay.change(node(unread, {}), 1);
  EXPECT_TRUE(replay.has_opaque_kernel());
}

TEST_F(Replays, ACapturedBlockIsStaleEvenBesideALiveOneOrUnderAnotherUntilTheNodeIsSetAgain) {
  table.tensor(kPool);
  const Address input = table.tensor(kPool + 512);
  const KernelNode captured = node(one, {input});
  replay.change(captured, 1);
  EXPECT_EQ(run(), Stale{});
  table.end_block(input, kNoStack);
  EXPECT_EQ(run(), (Stale{{input, Cause::captured_block_ended}}));
  table.tensor(input);
  EXPECT_EQ(run(), (Stale{{input, Cause::captured_block_ended}}));
  replay.change(captured, 1);
  replay.change(captured, -1);
  EXPECT_EQ(accesses().size(), 1U);
}

TEST_F(Replays, ACopysCapturedBlockIsStaleToo) {
  replay.change(Use{linear(table.tensor(kPool), table.tensor(kPool + 512), 64)}, 1);
  table.end_block(kPool + 512, kNoStack);
  EXPECT_EQ(run(), (Stale{{kPool + 512, Cause::captured_block_ended}}));
}

TEST_F(Replays, BlocksOfTheGraphsOwnPoolAreExempt) {
  table.make_block({.address = kPool, .size = 512, .tensor = true, .captured = true});
  replay.change(node(one, {kPool}), 1);
  table.end_block(kPool, kNoStack);
  EXPECT_EQ(run(), Stale{});
}

TEST_F(Replays, AnEndPointerIsExemptWhereTheNodePointsIntoTheBlockBefore) {
  replay.change(node(two, {table.tensor(kPool), table.tensor(kPool + 512)}), 1);
  table.end_block(kPool + 512, kNoStack);
  EXPECT_EQ(run(), Stale{});
}

TEST_F(Replays, AStructNamesABlockOnlyIfItIsSmallAndHasTheExactAddress) {
  const Kernel kernel("f(View, Params)", std::vector<Parameter>{{0, 16}, {16, 40}});
  for (const Size offset : {0, 1024, 2048}) table.tensor(kPool + offset);
  replay.change(node(kernel, {kPool, kPool + 1028, kPool + 2048, 0, 0, 0, 0}), 1);
  for (const Size offset : {0, 1024, 2048}) table.end_block(kPool + offset, kNoStack);
  EXPECT_EQ(run(), (Stale{{kPool, Cause::captured_block_ended}}));
}

TEST_F(Replays, UnmappedMemoryIsJudgedByItsAddress) {
  constexpr Address kWeights = kBase + 64 * kMiB;
  table.allocate(kWeights, kGranule, Kind::reservation);
  table.map(kWeights, kGranule);
  replay.change(node(one, {table.tensor(kWeights)}), 1);
  for (int sleep = 0; sleep < 2; ++sleep) {
    table.unmap(Range::of(kWeights, kGranule), table.now());
    for (int again = 0; again < 2; ++again) EXPECT_EQ(run(), (Stale{{kWeights, Cause::freed}}));
    table.map(kWeights, kGranule);
    EXPECT_EQ(accesses().size(), 1U);
  }
}

}  // namespace
}  // namespace memguard::test
