// What a call's bytes and a launch's arguments are taken for, and which streams they may meet.
#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Accesses : testing::Test, Queues {
  using Hows = std::vector<How>;

  Accesses() { table.allocate(kBase, kMiB); }

  Hows hows(const Kernel& kernel, const std::vector<Address>& words) {
    launch(stream, kernel, words);
    Hows all;
    for (const MemoryAccess& access : list.all()) all.push_back(access.how);
    return all;
  }
  bool is_first_use(Address address) {
    launch(stream, two, {address, 0});
    return list.all()[0].has(MemoryAccess::kFirstUse);
  }
  StreamSet rivals(StreamSet own, Range bytes, How how) {
    list.start(table, own);
    list.add(bytes, how);
    return list.rivals();
  }

  StreamState& stream = new_stream();
  const Kernel two = kernel_of("two(float*, float*)", 2);
  const Kernel large{"large", std::vector<Parameter>{{0, 40}}};
};

TEST_F(Accesses, ABlockIsNewOnceForEachTimeThatItIsHandedOut) {
  for (int life = 0; life < 2; ++life) {
    EXPECT_TRUE(is_first_use(table.tensor(kBase)));
    EXPECT_FALSE(is_first_use(kBase));
    table.end_block(kBase, kNoStack);
  }
}

TEST_F(Accesses, ABlockIsNotNewIfAnythingMayHaveWrittenIt) {
  EXPECT_FALSE(is_first_use(kBase));  // no block
  launch(stream, large, {0, table.tensor(kBase), 0, 0, 0});
  EXPECT_FALSE(is_first_use(kBase));
  table.tensor(kBase + 512);
  table.note_unread_work();
  table.tensor(kBase + 1024);
  EXPECT_FALSE(is_first_use(kBase + 512));
  EXPECT_TRUE(is_first_use(kBase + 1024));
  table.make_block({.address = kBase + 2048, .size = 512, .tensor = true, .captured = true});
  EXPECT_FALSE(is_first_use(kBase + 2048));
}

TEST_F(Accesses, TheEndOfOneArrayIsNoPointerIntoTheNextUnlessThatIsATensor) {
  const Address next = kBase + kMiB;
  table.allocate(next, 512);
  EXPECT_EQ(hows(two, {kBase, next}), (Hows{How::pointer, How::hint}));
  EXPECT_EQ(hows(two, {next, kBase}), (Hows{How::pointer, How::pointer}));
  EXPECT_EQ(hows(two, {table.tensor(kBase), table.tensor(kBase + 512)}), (Hows{How::pointer, How::pointer}));
}

TEST_F(Accesses, NullAndHostPointersAreKeptAsHintsAndCountsAreNot) {
  const Kernel untyped = kernel_of("untyped", 4);
  EXPECT_EQ(hows(untyped, {kBase, 1000, 0, kHost}), (Hows{How::pointer, How::hint, How::hint}));
  EXPECT_FALSE(list.has_suspects());
  EXPECT_EQ(hows(large, {kBase, 1000, 0, kHost, 0}), Hows{How::hint});
}

TEST_F(Accesses, APointerToAnEndedBlockIsASuspectUnlessALargeStructHasIt) {
  table.end_block(table.tensor(kBase), kNoStack);
  EXPECT_EQ(hows(two, {kBase, 1}), Hows{How::hint});
  EXPECT_TRUE(list.has_suspects());
  launch(stream, large, {kBase, 0, 0, 0, 0});
  EXPECT_FALSE(list.has_suspects());
}

TEST_F(Accesses, AKernelsKnownBytesStopAtTheEndOfTheirBlock) {
  table.tensor(kBase);
  list.start(table, 1);
  list.add(kWriteSlot, {kBase + 64, 4096});
  EXPECT_EQ(list.all()[0].bytes, (Range{kBase + 64, kBase + 512}));
}

TEST_F(Accesses, ReadersAreRivalsOfWritersOnly) {
  const Range bytes = Range::of(kBase, 64);
  EXPECT_EQ(rivals(1, bytes, How::read), 0U);
  // A stream that has had the bytes to itself counts as a writer, until a search has shown that it is none.
  EXPECT_EQ(rivals(2, bytes, How::read), 1U);
  table.stamp_at(kBase)->part(1, false);
  EXPECT_EQ(rivals(2, bytes, How::read), 0U);
  EXPECT_EQ(rivals(2, bytes, How::write), 1U);
  EXPECT_EQ(rivals(4, bytes, How::read), 2U);
}

TEST_F(Accesses, BytesAcrossBlocksStampEachAndThoseThatLeaveTheAllocationAreLeftOut) {
  for (const Size offset : {0, 512, 1024}) table.tensor(kBase + offset);
  rivals(1, Range::of(kBase + 64, 512), How::write);
  EXPECT_EQ(rivals(2, Range::of(kBase + 512, 64), How::read), 1U);
  EXPECT_EQ(rivals(2, Range::of(kBase + 1024, 64), How::read), 0U);
  EXPECT_EQ(rivals(2, Range::of(kBase, kMiB + 1), How::write), 0U);
  EXPECT_TRUE(list.all().empty());
}

}  // namespace
}  // namespace memguard::test
