// What the words of a launch are taken for, and which launch a fault is laid to.
#include <gtest/gtest.h>

#include "analysis/checks/touches.h"
#include "analysis/order/kernels/fault.h"

namespace memguard::test {
namespace {

using How = Touch::How;
using Named = Touches::Named;

constexpr Address kBase = 0x7f0000000000;

struct Launches : testing::Test {
  Table table{{}, TablePlace::in_process, {}};
  RangeCache ranges;
  const Kernel two{"_Z3twoPfS_", std::vector<Parameter>{{0, 8}, {8, 8}}};
  const Kernel other{"_Z5otherPfm", std::vector<Parameter>{{0, 8}, {8, 8}}};
  const Kernel large{"large", std::vector<Parameter>{{0, 40}}};

  Address allocate(Size offset, Size size, Kind kind = Kind::plain) {
    table.add({.address = kBase + offset, .size = size, .device = 0, .kind = kind});
    return kBase + offset;
  }
  Address tensor(Size offset, uint8_t traits = trait::kTensor) {
    table.end_block(kBase + offset, kNoStack);
    EXPECT_TRUE(table.make_block({.address = kBase + offset, .size = 512, .traits = traits}));
    return kBase + offset;
  }
  // What each word is taken for; `end` stands for nothing.
  std::vector<How> launch(const Kernel& kernel, const std::vector<Address>& values) {
    std::vector<How> uses;
    Word before;
    for (uint32_t slot = 0; slot < values.size(); ++slot) {
      std::vector<Touch> list;
      Touches(table, ranges, list).add_word(kernel.slot(slot), {values[slot], slot}, before.value, true);
      uses.push_back(list.empty() ? How::end : list[0].how);
      before = {values[slot], slot};
    }
    return uses;
  }
  Named named(Address address) {
    std::vector<Touch> list;
    return Touches(table, ranges, list).add_word(two.slot(0), {address, 0}, 0, true);
  }
  std::optional<Suspect> suspect(Address page, std::vector<InFlight> launches) {
    return find_suspect({.place = FaultPlace{Range::of(page, 4096)}, .flights = {{std::move(launches)}}},
                        table.view());
  }
  static InFlight flight(const Kernel& kernel, Address first, Address second) {
    return {.issuer = {.kernel = &kernel}, .words = {{first, 0}, {second, 1}}};
  }
};

TEST_F(Launches, AnUntouchedTensorIsAnOutputAndSoIsWhatMostlyWas) {
  allocate(0, kMiB);
  const Address in = tensor(0);
  launch(other, {in});
  const Address out = tensor(1024);
  EXPECT_EQ(launch(two, {out, in}), std::vector({How::output, How::pointer}));
  EXPECT_EQ(launch(two, {out, in}), std::vector({How::output, How::pointer}));
  EXPECT_EQ(launch(two, {out, in}), std::vector({How::pointer, How::pointer}));
}

TEST_F(Launches, NothingIsLearnedFromAnArenaOrAfterUnreadWork) {
  allocate(0, kMiB);
  EXPECT_EQ(launch(two, {tensor(0, 0)}), std::vector({How::pointer}));
  const Address filled = tensor(1024);
  table.note_unread_work();
  EXPECT_EQ(launch(two, {filled}), std::vector({How::pointer}));
}

TEST_F(Launches, AWordOfALargeStructCountsUntilItHasOnceNamedNothing) {
  allocate(0, kMiB);
  EXPECT_EQ(launch(large, {tensor(0), 42}), std::vector({How::output, How::end}));
  const Address leftover = tensor(1024);
  EXPECT_EQ(launch(large, {tensor(0), leftover}), std::vector({How::output, How::end}));
  EXPECT_EQ(launch(two, {leftover}), std::vector({How::pointer}));
}

TEST_F(Launches, TheEndOfOneArrayIsNoPointerIntoTheNext) {
  const Address first = allocate(0, 512);
  const Address next = allocate(512, 512);
  EXPECT_EQ(launch(two, {first, next}), std::vector({How::pointer, How::end}));
  EXPECT_EQ(launch(two, {next, first}), std::vector({How::pointer, How::pointer}));
}

TEST_F(Launches, AFreedBlockIsStaleUnlessItIsAlsoTheEndOfALiveOne) {
  allocate(0, kMiB);
  tensor(0);
  table.end_block(tensor(512), kNoStack);
  EXPECT_EQ(named(kBase + 512), Named::nothing);
  EXPECT_EQ(named(kBase + 516), Named::ended);
  EXPECT_EQ(named(kBase + 8192), Named::live);
}

TEST_F(Launches, TheAddressPicksTheLaunchWhoseMemoryItIsJustPast) {
  const Address small = allocate(0, 4096);
  const Address big = allocate(64 * kMiB, 64 * kMiB);
  const Address after = allocate(140 * kMiB, 4096);
  const auto found = suspect(big + 64 * kMiB + 4096, {flight(other, after, 1), flight(two, small, big)});
  ASSERT_TRUE(found && found->word);
  EXPECT_EQ(std::tuple(found->launch, found->word->slot, found->evidence),
            std::tuple(1U, 1U, Evidence::adjacent));
}

TEST_F(Launches, AnAddressInAReservationPicksThePointerIntoItOverANearerOne) {
  const Address near = allocate(0, 4096);
  allocate(64 * kMiB, 4096 * kMiB, Kind::reservation);
  const Address mapped = allocate(2112 * kMiB, 2 * kMiB, Kind::mapping);
  const auto found = suspect(kBase + 64 * kMiB, {flight(other, near, 1), flight(two, mapped, 0)});
  ASSERT_TRUE(found);
  EXPECT_EQ(std::pair(found->launch, found->evidence), std::pair(size_t{1}, Evidence::same_reservation));
}

TEST_F(Launches, ACountOfZeroIsNoNullPointer) {
  const Address buffer = allocate(0, 4096);
  const auto found = suspect(0, {flight(other, buffer, 0), flight(two, buffer, 0)});
  ASSERT_TRUE(found);
  EXPECT_EQ(std::tuple(found->launch, found->evidence, found->equals), std::tuple(1U, Evidence::null, 0U));
}

TEST_F(Launches, AStructOfSizesHasNoWords) {
  // cat(float*, SizeStride<unsigned int>, View)
  const Kernel cat{"_Z3catPf10SizeStrideIjE4View", std::vector<Parameter>{{0, 8}, {8, 32}, {40, 16}}};
  const std::array<Address, 7> packed = {1, 2, 3, 4, 5, 6, 7};
  std::vector<Word> words;
  cat.read({.packed = std::as_bytes(std::span(packed))}, words);
  ASSERT_EQ(words.size(), 3);
  EXPECT_EQ(words[1].value, 6);
  EXPECT_EQ(cat.slot_text(words[2].slot), "byte 8 of parameter 2 (View)");
}

TEST_F(Launches, AnImplausibleWordOfALargeStructLosesItsTrust) {
  const Kernel huge{"huge", std::vector<Parameter>{{0, 800}}};
  std::array<Address, 100> packed{};
  packed[3] = packed[70] = kBase;
  std::vector<uint32_t> visited;
  huge.each_word(
      {.packed = std::as_bytes(std::span(packed))}, [](Address value) { return value != 0; },
      [&](const Kernel::Slot&, const Word& word) { visited.push_back(word.slot); });
  EXPECT_EQ(visited, (std::vector<uint32_t>{3, 70}));
  for (uint32_t slot = 0; slot < packed.size(); ++slot)
    EXPECT_EQ(huge.slot(slot).is_trusted(), slot == 3 || slot == 70);
}

TEST_F(Launches, ABlockIsNotStaleOnceItsPoolIsAGraphs) {
  allocate(0, 4096);
  const Address input = tensor(0);
  table.end_block(input, kNoStack);
  EXPECT_EQ(named(input), Named::ended);
  tensor(1024, trait::kTensor | trait::kReplayed);
  EXPECT_EQ(named(input), Named::live);
}

}  // namespace
}  // namespace memguard::test
