// Each ground for a race between two uses that nothing orders, beside the correct use that looks like it.
#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Conflict : testing::Test {
  static constexpr Size kWhole = 4096;

  static Contender known(How how, Size offset, Size size, uint8_t traits = 0) {
    return {
        {.bytes = Range::of(kBase + offset, size), .address = kBase + offset, .how = how, .traits = traits}};
  }
  static Contender column(Size offset, Size width = 16) {
    const Rows rows({kBase + offset, Claim::device, 64}, {width, kWhole / 64});
    return {{.bytes = rows.span(), .address = kBase + offset, .how = How::write}, rows};
  }
  Contender pointer(Size offset, How how = How::pointer) const {
    return {{.bytes = Range::of(kBase, kWhole), .address = kBase + offset, .how = how}, {}, &reader};
  }
  Contender first_use(Size offset) const {
    Contender use = pointer(offset);
    use.access.traits = MemoryAccess::kFirstUse;
    use.kernel = &writer;
    return use;
  }
  static Contender opaque(Contender use) {
    use.opaque = true;
    return use;
  }
  static std::optional<Cause> in_order(const Contender& earlier, const Contender& later) {
    return conflict(earlier, later, false);
  }
  static std::optional<Cause> either_way(const Contender& one, const Contender& other) {
    EXPECT_EQ(in_order(one, other), in_order(other, one));
    return in_order(one, other);
  }

  const Kernel reader = kernel_of("reader", 1);
  const Kernel writer = kernel_of("writer", 1);
};

TEST_F(Conflict, KnownBytesMustMeetAndOneBeWritten) {
  EXPECT_EQ(either_way(known(How::write, 0, 64), known(How::read, 63, 64)), Cause::same_bytes);
  EXPECT_EQ(either_way(known(How::write, 0, 4), known(How::write, 0, 4)), Cause::same_bytes);
  EXPECT_FALSE(either_way(known(How::write, 0, 64), known(How::write, 64, 64)));
  EXPECT_FALSE(either_way(known(How::read, 0, 64), known(How::read, 0, 64)));
  EXPECT_EQ(either_way(column(0), column(15)), Cause::same_bytes);
  EXPECT_FALSE(either_way(column(0), column(16)));
  EXPECT_FALSE(either_way(column(0), known(How::read, 16, 48)));
}

TEST_F(Conflict, OneKernelMaySetAWordFromTwoStreams) {
  const auto by = [](const Kernel& kernel, Contender use) {
    use.kernel = &kernel;
    return use;
  };
  const Contender word = by(writer, known(How::write, 0, 8));
  EXPECT_FALSE(either_way(word, word));
  for (const Contender& other : {by(writer, known(How::read, 0, 8)), by(writer, known(How::write, 4, 8)),
                                 by(reader, word), known(How::write, 0, 8)})
    EXPECT_EQ(either_way(word, other), Cause::same_bytes);
  for (const Contender& other : {by(writer, known(How::write, 0, 16)), known(How::write, 0, 8)})
    EXPECT_EQ(either_way(other, other), Cause::same_bytes);
}

TEST_F(Conflict, KnownBytesDecideAlone) {
  Contender output = known(How::write, 0, 1, MemoryAccess::kFirstUse);
  output.kernel = &writer;
  EXPECT_FALSE(either_way(output, known(How::read, 1, 64, MemoryAccess::kAwaited)));
}

TEST_F(Conflict, APointerMeetsAWriteOfItsWholeBlock) {
  for (const How how : {How::pointer, How::const_pointer})
    EXPECT_EQ(either_way(known(How::write, 0, kWhole), pointer(64, how)), Cause::pointer_into_written);
  EXPECT_FALSE(either_way(known(How::write, 0, kWhole - 1), pointer(64)));
  EXPECT_FALSE(either_way(known(How::read, 0, kWhole), pointer(64)));
  EXPECT_FALSE(either_way(column(0, 63), pointer(64)));
  EXPECT_FALSE(either_way(pointer(64), pointer(64)));
}

TEST_F(Conflict, APointerMeetsAWriteFromTheSameAddressUnlessThatIsTheBase) {
  EXPECT_EQ(either_way(known(How::write, 64, 64), pointer(64)), Cause::pointer_into_written);
  EXPECT_FALSE(either_way(known(How::write, 0, 64), pointer(0)));
  EXPECT_FALSE(either_way(known(How::write, 32, 64), pointer(64)));
}

TEST_F(Conflict, ASmallCopyIsAFlagOnlyToAnOpaqueKernel) {
  const Contender flag = known(How::write, 64, kFlagSize);
  EXPECT_FALSE(either_way(flag, opaque(pointer(64))));
  EXPECT_FALSE(in_order(opaque(first_use(64)), known(How::read, 64, kFlagSize, MemoryAccess::kAwaited)));
  EXPECT_EQ(either_way(flag, pointer(64)), Cause::pointer_into_written);
  EXPECT_EQ(either_way(known(How::write, 64, kFlagSize + 1), opaque(pointer(64))),
            Cause::pointer_into_written);
}

TEST_F(Conflict, AFirstUseMeetsAnyOtherKernelOrCopyAtItsAddress) {
  EXPECT_EQ(in_order(first_use(0), pointer(0, How::const_pointer)), Cause::first_use);
  EXPECT_EQ(in_order(first_use(64), known(How::read, 0, 128)), Cause::first_use);
  EXPECT_FALSE(in_order(first_use(0), pointer(2048)));
  EXPECT_FALSE(in_order(first_use(0), known(How::read, 2048, 64)));
  Contender again = pointer(0);
  again.kernel = &writer;
  EXPECT_FALSE(in_order(first_use(0), again));
}

TEST_F(Conflict, ABlockingDownloadMeetsAnEarlierPointerThatMayWrite) {
  const Contender download = known(How::read, 128, 64, MemoryAccess::kAwaited);
  EXPECT_EQ(in_order(pointer(0), download), Cause::download_too_early);
  EXPECT_FALSE(in_order(pointer(0, How::const_pointer), download));
  EXPECT_FALSE(in_order(pointer(0), known(How::read, 128, 64)));
  EXPECT_FALSE(in_order(download, pointer(0)));
}

TEST_F(Conflict, AHintIsNoGroundForAFinding) {
  for (const Contender& other : {known(How::write, 0, kWhole), first_use(0), known(How::end, 0, kWhole)}) {
    EXPECT_FALSE(either_way(pointer(0, How::hint), other));
    EXPECT_FALSE(conflict(pointer(0, How::hint), other, true));
    EXPECT_FALSE(may_meet(pointer(0, How::hint), other));
  }
}

TEST_F(Conflict, AnEndMeetsKnownBytesOrThePointerItself) {
  const Contender unmap = known(How::end, 1024, 1024);
  EXPECT_EQ(in_order(known(How::read, 0, 1025), unmap), Cause::ended_under_work);
  EXPECT_EQ(in_order(pointer(1024, How::const_pointer), unmap), Cause::ended_under_work);
  EXPECT_FALSE(in_order(known(How::write, 0, 1024), unmap));
  EXPECT_FALSE(in_order(pointer(0), unmap));
}

TEST_F(Conflict, OnlyAWriteToABlockThatWasHandedOutAgainMeetsItsOldUse) {
  EXPECT_EQ(conflict(pointer(0), first_use(512), true), Cause::reused_under_work);
  EXPECT_EQ(conflict(known(How::read, 0, 64), known(How::write, 63, 64), true), Cause::reused_under_work);
  EXPECT_FALSE(conflict(known(How::read, 0, 64), known(How::write, 64, 64), true));
  EXPECT_FALSE(conflict(known(How::write, 0, 64), known(How::read, 0, 64), true));
  EXPECT_FALSE(conflict(pointer(0), pointer(0), true));
}

TEST_F(Conflict, IsCertainOnlyOnKnownBytes) {
  const auto is_certain = [](const Contender& earlier, const Contender& later) {
    return Hazard{in_order(earlier, later).value(), {earlier}, {later}}.is_certain();
  };
  const Contender write = known(How::write, 0, kWhole);
  EXPECT_TRUE(is_certain(write, write) && is_certain(write, known(How::end, 0, kWhole)));
  EXPECT_FALSE(is_certain(write, pointer(0)) || is_certain(pointer(0), write) ||
               is_certain(pointer(0), known(How::end, 0, kWhole)));
}

}  // namespace
}  // namespace memguard::test
