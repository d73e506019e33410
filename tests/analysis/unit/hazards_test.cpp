// What the search of pending work finds, and where it stays silent because order may exist unseen.
#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Hazards : testing::Test, Queues {
  static constexpr Address kOther = kBase + 4 * kMiB;

  Hazards() {
    table.allocate(kBase, 4096);
    table.allocate(kOther, 4096);
  }

  StreamState& first = new_stream();
  StreamState& second = new_stream();
  const Kernel own = kernel_of("own(float*)", 1);
  const Kernel own_reader = kernel_of("reader(float const*)", 1);
  const Kernel built_in = kernel_of("built_in(float*)", 1, Maker::framework);
  const Kernel built_in_reader = kernel_of("built_in_reader(float const*)", 1, Maker::framework);
};

TEST_F(Hazards, NothingIsJudgedBehindAnUnseenWaitUntilTheHostHasPassedIt) {
  schedule->wait_unseen(first);
  write(first, kBase, 64);
  EXPECT_FALSE(write(second, kBase, 64).cause());
  EXPECT_FALSE(write(first, kBase, 64).cause());
  schedule->pass(schedule->after_stream(first));
  EXPECT_FALSE(schedule->waits_unseen());
  EXPECT_FALSE(write(first, kBase, 64).cause());
  EXPECT_EQ(write(second, kBase, 64).cause(), Cause::same_bytes);
}

TEST_F(Hazards, AnEventThatOthersRecordOrdersEverything) {
  schedule->event_made(7, true);
  schedule->record(7, second);
  write(first, kBase, 64);
  schedule->wait(second, 7);
  EXPECT_FALSE(write(second, kBase, 64).cause());
}

TEST_F(Hazards, WorkAheadOfASignalIsNotBlamedButWorkBehindItIs) {
  write(first, kBase, 64);
  schedule->signal(first);
  write(first, kOther, 64);
  EXPECT_FALSE(read(second, kBase, 64).cause());
  EXPECT_EQ(read(second, kOther, 64).cause(), Cause::same_bytes);
}

TEST_F(Hazards, AreStillFoundAfterMoreEventsAndWorkThanAreKept) {
  for (Handle event = 1; event <= 3 * Schedule::kMostEvents; ++event) {
    schedule->event_made(event, false);
    write(first, kBase + event % 4000, 1);
  }
  EXPECT_EQ(read(second, kBase, 4096).cause(), Cause::same_bytes);
  schedule->record(1, first);
  schedule->wait(second, 1);
  EXPECT_FALSE(read(second, kBase, 4096).cause());
}

TEST_F(Hazards, RowsAreNotTakenForTheirSpanOrForOthers) {
  const auto column = [&](StreamState& stream, Address top) {
    const Transfer transfer{{top, Claim::device, 64}, {}, {16, 8}};
    return submit(stream, {}, [&] { list.add(transfer, Side::destination); }).cause();
  };
  column(first, kBase);
  submit(first, {}, [&] {
    for (size_t i = 0; i < 4096; ++i)
      list.add({{kBase + 32, Claim::device, 64}, {}, {16, 8}}, Side::destination);
  });
  EXPECT_FALSE(column(second, kBase + 16));
  EXPECT_EQ(column(second, kBase + 40), Cause::same_bytes);
}

TEST_F(Hazards, AStreamThatLeavesItsSliceMeetsWorkOfAnyAge) {
  for (Size at = 0; at < 2048; at += 64) {
    EXPECT_EQ(write(first, kBase + at, 64).cause(), std::nullopt);
    EXPECT_EQ(write(second, kBase + 2048 + at, 64).cause(), std::nullopt);
  }
  for (const Tick tick : {1, 32}) {
    const Outcome outcome = read(second, kBase + 64 * (tick - 1), 64);
    ASSERT_EQ(outcome.hazards.size(), 1);
    EXPECT_EQ(outcome.hazards[0].tick, tick);
  }
}

TEST_F(Hazards, WorkThatTheDriverDidNotTakeMeetsNothing) {
  first.cancel(write(first, kBase, 64).tick);
  EXPECT_FALSE(write(second, kBase, 64).cause());
}

TEST_F(Hazards, ADestroyedStreamsWorkIsStillPendingUntilItsContextEnds) {
  write(first, kBase, 64);
  const Handle handle = first.name.handle;
  EXPECT_EQ(schedule->stream_ended(handle), &first);
  EXPECT_EQ(schedule->find(handle), nullptr);
  EXPECT_EQ(schedule->queue(first, handle, {}, list), 0U);
  EXPECT_EQ(end(kBase, 4096).cause(), Cause::ended_under_work);
  schedule->context_ended(kContext);
  EXPECT_FALSE(end(kBase, 4096).cause());
}

TEST_F(Hazards, EndedMemoryStartsAfresh) {
  write(first, kBase, 64);
  EXPECT_EQ(end(kBase, 4096).cause(), Cause::ended_under_work);
  table.free(kBase, table.now());
  table.allocate(kBase, 4096);
  write(first, kBase + 64, 64);
  EXPECT_FALSE(write(second, kBase, 64).cause());
}

TEST_F(Hazards, APagedCachesBaseHoldsUpOnlyTheLastUnmap) {
  constexpr Address kCache = kBase + 64 * kMiB;
  table.allocate(kCache, 2 * kGranule, Kind::reservation);
  table.map(kCache, kGranule);
  table.map(kCache + kGranule, kGranule);
  launch(first, own, {kCache});
  EXPECT_FALSE(end(kCache, kGranule).cause());
  EXPECT_EQ(end(kCache, 2 * kGranule).cause(), Cause::ended_under_work);
  write(first, kCache, 64);
  EXPECT_EQ(end(kCache, kGranule).cause(), Cause::ended_under_work);
}

TEST_F(Hazards, ANewTensorIsTheOutputOfItsFirstKernelOnly) {
  const Address output = table.tensor(kBase);
  const Address input = table.tensor(kBase + 512);
  write(first, input, 512);
  schedule->pass(schedule->after_stream(first));
  launch(first, built_in, {input});
  launch(first, built_in, {output});
  EXPECT_FALSE(launch(second, built_in_reader, {input}).cause());
  EXPECT_EQ(launch(second, built_in_reader, {output}).cause(), Cause::first_use);
}

TEST_F(Hazards, AWriteUnderAnOpaqueKernelIsItsMail) {
  launch(first, own, {kBase + 64});
  launch(first, built_in, {kOther + 64});
  const Outcome mail = write(second, kBase, 4096);
  EXPECT_FALSE(mail.cause());
  EXPECT_EQ(mail.signals, first.bit);
  const Outcome race = write(second, kOther, 4096);
  EXPECT_EQ(race.cause(), Cause::pointer_into_written);
  EXPECT_EQ(race.signals, 0U);
}

TEST_F(Hazards, MailToAnyPartOfTheAllocationSilencesItsOtherHazards) {
  for (const Address buffer : {kBase, kOther}) write(first, buffer + 1024, 64);
  launch(first, own, {kBase});
  EXPECT_FALSE(write(second, kBase + 1024, 64).cause());
  EXPECT_EQ(write(second, kOther + 1024, 64).cause(), Cause::same_bytes);
}

TEST_F(Hazards, AKernelOfABlocksLastLifeGetsNoMail) {
  launch(first, own, {table.tensor(kBase)});
  table.end_block(kBase, kNoStack);
  const Outcome outcome = write(second, table.tensor(kBase), 512);
  EXPECT_EQ(outcome.cause(), Cause::reused_under_work);
  EXPECT_EQ(outcome.signals, 0U);
}

TEST_F(Hazards, OpaqueKernelsMaySignalThroughAnAddressThatOneOfThemMayWrite) {
  launch(first, own, {kBase});
  launch(first, own_reader, {kOther});
  EXPECT_EQ(launch(second, own_reader, {kBase}).signals, first.bit);
  EXPECT_EQ(launch(second, own, {kBase + 64}).signals, 0U);
  EXPECT_EQ(launch(second, built_in, {kBase}).signals, 0U);
  EXPECT_EQ(launch(second, own_reader, {kOther}).signals, 0U);
}

TEST_F(Hazards, ASmallCopyMaySignalToALaterOpaqueKernel) {
  write(first, kBase, kFlagSize);
  write(first, kOther, kFlagSize + 1);
  EXPECT_EQ(launch(second, own, {kBase}).signals, first.bit);
  EXPECT_EQ(launch(second, own, {kOther}).signals, 0U);
}

TEST_F(Hazards, ASignalOrdersWhatIsAheadOfOneKernelBeforeWhatIsBehindTheOther) {
  write(first, kOther, 64);
  const Tick signalling = launch(first, own, {kBase}).tick;
  schedule->order(first, signalling, second, false);
  write(first, kOther + 64, 64);
  EXPECT_FALSE(read(second, kOther, 64).cause());
  EXPECT_FALSE(schedule->is_after(&second, first.id, signalling));
  EXPECT_EQ(read(second, kOther + 64, 64).cause(), Cause::same_bytes);
}

TEST_F(Hazards, BytesMayBeWrittenOnlyWhileAWriteOrAPointerIsPending) {
  const auto may_be_written = [&](Address address) {
    return schedule->may_be_written(*table.stamp_at(address), Range::of(address, 64));
  };
  write(first, kBase, 64);
  read(first, kBase + 64, 64);
  launch(first, own_reader, {kBase});
  launch(first, own, {kOther});
  EXPECT_FALSE(may_be_written(kBase + 64));
  EXPECT_TRUE(may_be_written(kBase));
  EXPECT_TRUE(may_be_written(kOther + 64));
  schedule->pass(schedule->after_context(kContext));
  EXPECT_FALSE(may_be_written(kBase) || may_be_written(kOther));
}

}  // namespace
}  // namespace memguard::test
