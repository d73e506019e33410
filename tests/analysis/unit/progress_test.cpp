// What marks show of a stream: which commands are over, and which may be running.
#include <gtest/gtest.h>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

struct Progress : testing::Test, Queues {
  using Sites = std::vector<StackId>;

  Tick command(StreamState& stream, StackId site, uint8_t flags = 0) {
    return submit(stream, {.site = site, .flags = flags}, [] {}).tick;
  }
  // The GPU would write the tick before it to the stream's word.
  Tick marked_command(StreamState& stream, StackId site, uint8_t flags = 0) {
    stream.mark = &words[stream.id];
    stream.last_mark = stream.tick;
    stream.note_mark(stream.tick);
    return command(stream, site, flags);
  }
  void reach(const StreamState& stream, Tick marked) { words[stream.id] = static_cast<uint32_t>(marked - 1); }
  Sites running(Handle context = kContext) {
    Sites sites;
    for (const InFlight& each : schedule->in_flight(context).commands) sites.push_back(each.issuer.site);
    return sites;
  }

  std::array<uint32_t, kFollowedStreams> words{};
  StreamState& first = new_stream();
  StreamState& second = new_stream();
};

TEST_F(Progress, OnlyTheCommandsBetweenTwoMarksAreInFlight) {
  command(first, 1);
  const Tick middle = marked_command(first, 2);
  command(first, 3);
  first.cancel(command(first, 4));
  const Tick last = marked_command(first, 5);
  EXPECT_EQ(running(), Sites{1});
  reach(first, middle);
  EXPECT_EQ(running(), (Sites{2, 3}));
  EXPECT_FALSE(schedule->is_pending(first.id, middle - 1));
  EXPECT_TRUE(schedule->is_pending(first.id, middle));
  reach(first, last);
  EXPECT_EQ(running(), Sites{5});
  schedule->pass(schedule->after_stream(first));
  EXPECT_EQ(running(), Sites{});
  EXPECT_TRUE(schedule->unfinished(kContext).empty());
}

TEST_F(Progress, AMarkOf32BitsStandsForTheNearestTickBelowTheLast) {
  constexpr Tick kTurn = Tick{1} << 32;
  first.mark = words.data();
  first.last_mark = kTurn + 5;
  for (const Tick tick : {kTurn - 3, kTurn, kTurn + 5}) {
    words[0] = static_cast<uint32_t>(tick);
    EXPECT_EQ(first.done(), tick);
  }
  first.last_mark = 5;
  words[0] = 900;  // no mark of this stream
  EXPECT_EQ(first.done(), 0U);
}

TEST_F(Progress, AHostFunctionEndsAWindowAsAMarkDoes) {
  command(first, 1);
  const Tick function = command(first, 2, Command::kOnHost);
  command(first, 3);
  EXPECT_EQ(running(), Sites{1});
  first.finished.raise(function - 1);
  EXPECT_EQ(running(), Sites{2});
}

TEST_F(Progress, WorkBehindAWaitIsNotInFlightAndAWaitThatIsOverShowsWhatHasEnded) {
  command(first, 1);
  const Tick awaited = marked_command(first, 2);
  schedule->record(7, first);
  schedule->wait(second, 7);
  command(second, 3);
  const Tick last = marked_command(second, 4);
  EXPECT_EQ(running(), Sites{1});
  reach(first, awaited);
  EXPECT_EQ(running(), (Sites{2, 3}));
  reach(second, last);
  EXPECT_EQ(running(), Sites{4});
}

TEST_F(Progress, AFlightHasItsOwnAccessesAndContext) {
  table.allocate(kBase, 4096);
  write(first, kBase, 64);
  read(first, kBase + 64, 64);
  command(new_stream(kContext + 1), 9);
  const Schedule::Flights flights = schedule->in_flight(kContext);
  ASSERT_EQ(flights.commands.size(), 2U);
  ASSERT_EQ(flights.commands[1].accesses.size(), 1U);
  EXPECT_EQ(flights.commands[1].accesses[0].bytes, Range::of(kBase + 64, 64));
  EXPECT_EQ(running(kContext + 1), Sites{9});
}

TEST_F(Progress, FlightsAreIncompleteOnlyIfTheRingHasLostPendingWork) {
  for (size_t i = 0; i < 2 * StreamState::kMostCommands; ++i) reach(first, marked_command(first, 1));
  EXPECT_FALSE(schedule->in_flight(kContext).incomplete);
  EXPECT_LE(first.tick - first.oldest(), 128U);
  for (size_t i = 0; i < StreamState::kMostCommands; ++i) command(first, 1);
  EXPECT_TRUE(schedule->in_flight(kContext).incomplete);
}

TEST_F(Progress, TheOutlookFollowsAnOpaqueKernelAheadOfTheCommand) {
  command(first, 1);
  const Tick opaque = marked_command(first, 2, Command::kOpaque);
  const Tick copy = marked_command(first, 3);
  const Schedule::Outlook early = schedule->outlook(first.id, copy);
  EXPECT_TRUE(early.opaque_ahead && !early.opaque_may_run);
  reach(first, opaque);
  const Schedule::Outlook during = schedule->outlook(first.id, copy);
  EXPECT_TRUE(during.opaque_ahead && during.opaque_may_run && schedule->is_behind_opaque(first));
  reach(first, copy);
  const Schedule::Outlook after = schedule->outlook(first.id, copy);
  EXPECT_FALSE(after.opaque_ahead || after.opaque_may_run || schedule->is_behind_opaque(first));
  EXPECT_TRUE(early.motion < during.motion && during.motion < after.motion);
}

TEST_F(Progress, AnOpaqueKernelMayOvertakeACommandUnlessAMarkStandsBetween) {
  const Tick unguarded = command(first, 1);
  command(first, 2, Command::kOpaque);
  const Tick guarded = command(second, 1);
  marked_command(second, 2, Command::kOpaque);
  EXPECT_TRUE(schedule->outlook(first.id, unguarded).may_be_overtaken);
  EXPECT_FALSE(schedule->outlook(first.id, unguarded).opaque_ahead);
  EXPECT_FALSE(schedule->outlook(second.id, guarded).may_be_overtaken);
}

TEST_F(Progress, TheOutlookCountsOnlyThatPartOfAnotherStreamWhichIsAwaited) {
  command(first, 1);
  schedule->record(7, first);
  command(first, 2, Command::kOpaque);
  schedule->wait(second, 7);
  const Schedule::Outlook ahead_of_it = schedule->outlook(second.id, command(second, 3));
  EXPECT_FALSE(ahead_of_it.opaque_may_run || ahead_of_it.opaque_ahead);
  schedule->record(7, first);
  schedule->wait(second, 7);
  const Schedule::Outlook behind_it = schedule->outlook(second.id, command(second, 4));
  EXPECT_TRUE(behind_it.opaque_may_run && behind_it.opaque_ahead && schedule->is_behind_opaque(second));
}

TEST(MarkedWork, IsNoHazardUnlessWorkIsKeptUntilTheProgramWaits) {
  for (const bool keeps_done : {false, true}) {
    Queues queues(keeps_done);
    queues.table.allocate(kBase, 4096);
    StreamState& writer = queues.new_stream();
    const auto word = static_cast<uint32_t>(queues.write(writer, kBase, 64).tick);
    writer.last_mark = word;
    writer.mark = &word;
    EXPECT_EQ(queues.read(queues.new_stream(), kBase, 64).cause().has_value(), keeps_done);
  }
}

}  // namespace
}  // namespace memguard::test
