// The clocks and the rules of conflict, against a model that keeps every edge and every byte.
#include <gtest/gtest.h>

#include <bitset>
#include <map>

#include "analysis/order/kernels/fault.h"
#include "tests/analysis/unit/property.h"

namespace memguard::test {
namespace {

using How = Touch::How;
using What = StreamName::What;

constexpr Address kFirstByte = 0x7f0000000000;
constexpr Range kOwner = Range::of(kFirstByte, 4096);
constexpr Handle kContext = 0x1000;
constexpr std::string_view kCall = "call";

Touch exact(How how, Size first, Size count) {
  const Range bytes = Range::of(kFirstByte + first, count);
  return {.bytes = bytes, .owner = kOwner, .how = how, .whole = how == How::write && bytes == kOwner};
}
Touch pointer(Size offset, How how = How::pointer) { return exact(how, offset, 1); }
Touch in_block(Touch touch, uint64_t serial, bool tensor = true) {
  touch.block = serial;
  touch.tensor = tensor;
  return touch;
}

// A random program, run on a Schedule and as a graph in which every node knows all that come before it.
class Model {
 public:
  static constexpr size_t kSteps = 60;
  using Nodes = std::bitset<kSteps>;

  // Stream 0 is the legacy one.
  explicit Model(size_t streams) : blocking_(streams, true), ends_(streams) {
    for (size_t i = 1; i < streams; ++i) {
      blocking_[i] = coin();
      schedule_->stream_made(handle_of(i), kContext, blocking_[i]);
    }
    for (Handle event = 1; event <= kEvents; ++event) schedule_->event_made(event);
  }

  // With `complete`, every hazard must be found. Otherwise some may be lost, but none invented.
  void step(size_t number, bool complete) {
    const size_t stream = pick(0, ends_.size() - 1);
    const Handle event = pick(1, kEvents);
    const Schedule::Seat seat = seat_of(stream);
    const Nodes before = next_of(stream);
    switch (pick(0, 11)) {
      case 0:
      case 1:
        schedule_->record(event, seat);
        events_[event] = ends_[stream] = before;
        return;
      case 2:
      case 3:
        schedule_->wait(seat, event);
        ends_[stream] = before | events_[event];
        return;
      case 4:
        schedule_->pass(schedule_->after_stream(seat));
        host_ |= before;
        return;
      case 5:
        schedule_->pass(schedule_->after_event(event));
        host_ |= events_[event];
        return;
      default:
        work(number, stream, seat, before, complete);
    }
  }

  void crowd(size_t streams) {
    for (size_t i = 0; i < streams; ++i) schedule_->queue(schedule_->take_seat({.handle = ++crowd_}, 0), {});
  }

 private:
  static constexpr Handle kEvents = 3;
  struct Node {
    size_t stream;
    std::bitset<64> bytes;
    bool writes;
  };

  static Handle handle_of(size_t stream) { return 0x100 * stream; }
  Schedule::Seat seat_of(size_t stream) {
    return schedule_->take_seat({stream == 0 ? What::legacy : What::made, handle_of(stream), kContext}, 0);
  }

  Nodes next_of(size_t stream) const {
    Nodes before = ends_[stream];
    for (size_t other = 0; other < ends_.size(); ++other) {
      if (blocking_[stream] && blocking_[other] && (stream == 0 || other == 0)) before |= ends_[other];
    }
    return before;
  }

  void work(size_t number, size_t stream, const Schedule::Seat& seat, Nodes before, bool complete) {
    const Endpoint end{.base = kFirstByte + pick(0, 15), .claim = Claim::device, .pitch = pick(6, 12)};
    const Extent extent{pick(1, 6), pick(1, 4)};
    const Rows rows(end, extent);
    Node node{stream, {}, coin()};
    for (Size i = 0; i < extent.bytes(); ++i)
      node.bytes.set(rows.start_of(i / extent.width) + i % extent.width - kFirstByte);
    Touch touch = exact(node.writes ? How::write : How::read, end.base - kFirstByte, rows.span().size());
    if (!extent.linear()) touch.rows = std::make_shared<Rows>(rows);

    std::map<size_t, size_t> expected;  // by stream, its newest node that conflicts
    for (const auto& [other, earlier] : nodes_) {
      if (!before[other] && !host_[other] && (earlier.writes || node.writes) &&
          (earlier.bytes & node.bytes).any())
        expected[earlier.stream] = other;
    }
    std::map<size_t, size_t> found;
    if (schedule_->may_conflict(seat, {&touch, 1})) {
      for (const Hazard& hazard : schedule_->hazards(seat, {&touch, 1}))
        found[nodes_.at(hazard.earlier.issuer.site).stream] = hazard.earlier.issuer.site;
    }
    REQUIRE(complete ? found == expected
                     : std::includes(expected.begin(), expected.end(), found.begin(), found.end()));

    schedule_->queue(seat, {{&kCall, nullptr, static_cast<StackId>(number)}, {&touch, 1}});
    nodes_[number] = node;
    ends_[stream] = before.set(number);
  }

  std::unique_ptr<Schedule> schedule_ = std::make_unique<Schedule>();
  std::vector<bool> blocking_;
  std::vector<Nodes> ends_;
  std::map<Handle, Nodes> events_;
  std::map<size_t, Node> nodes_;
  Nodes host_;
  Handle crowd_ = 0x100000;
};

TEST(Schedule, FindsJustTheHazardsOfTheModel) {
  for_all(300, [] {
    Model model(pick(2, 5));
    for (size_t i = 0; i < Model::kSteps; ++i) model.step(i, true);
  });
}

TEST(Schedule, InventsNoHazardWhenLanesChangeHands) {
  for_all(30, [] {
    Model model(4);
    for (size_t i = 0; i < Model::kSteps; ++i) {
      if (pick(0, 9) == 0) model.crowd(pick(1, kLanes));
      model.step(i, false);
    }
  });
}

struct TwoStreams : testing::Test {
  std::unique_ptr<Schedule> schedule = std::make_unique<Schedule>();
  Schedule::Seat first = seat(0x100);
  Schedule::Seat second = seat(0x200);

  Schedule::Seat seat(Handle stream) const {
    schedule->stream_made(stream, kContext, false);
    return schedule->take_seat({.handle = stream}, 0);
  }
  void queue(const Schedule::Seat& in, const Touch& touch) const {
    schedule->queue(in, {{&kCall}, {&touch, 1}});
  }
  bool races(const Schedule::Seat& in, const Touch& touch) const {
    return !schedule->hazards(in, {&touch, 1}).empty();
  }
};

TEST_F(TwoStreams, NothingIsJudgedBehindAnUnseenWaitUntilTheHostHasPassedIt) {
  const Touch write = exact(How::write, 0, 64);
  schedule->wait_unseen(first);
  queue(first, write);
  EXPECT_FALSE(races(second, write));
  queue(second, write);
  EXPECT_FALSE(races(first, write));
  schedule->pass(schedule->after_stream(first));
  EXPECT_FALSE(races(first, write));
  queue(second, write);
  EXPECT_TRUE(races(first, write));
}

TEST_F(TwoStreams, AnEventThatOthersRecordOrdersEverything) {
  const Touch write = exact(How::write, 0, 64);
  schedule->lose_event(7);
  schedule->record(7, second);
  queue(first, write);
  schedule->wait(second, 7);
  EXPECT_FALSE(races(second, write));
}

TEST_F(TwoStreams, StillFindsRacesAfterMoreEventsAndWorkThanItKeeps) {
  for (Handle event = 1; event <= 100'000; ++event) {
    schedule->event_made(event);
    queue(first, exact(How::write, event % 4000, 1));
  }
  EXPECT_TRUE(races(second, exact(How::read, 0, 4096)));
  schedule->record(1, first);
  schedule->wait(second, 1);
  EXPECT_FALSE(races(second, exact(How::read, 0, 4096)));
}

TEST_F(TwoStreams, EndedMemoryStartsAfresh) {
  queue(first, exact(How::write, 0, 64));
  EXPECT_TRUE(races(second, exact(How::end, 0, 4096)));
  schedule->forget(exact(How::end, 0, 4096));
  EXPECT_FALSE(races(second, exact(How::write, 0, 64)));
}

TEST(Conflict, APointerMeetsOnlyAWriteOfAllItsAllocation) {
  EXPECT_EQ(conflict(exact(How::write, 0, 4096), pointer(64)), Cause::pointer_into_written);
  EXPECT_EQ(conflict(pointer(64), exact(How::write, 0, 4096)), Cause::pointer_into_written);
  EXPECT_EQ(conflict(exact(How::write, 0, 4095), pointer(64)), std::nullopt);
  EXPECT_EQ(conflict(exact(How::read, 0, 4096), pointer(64)), std::nullopt);
  EXPECT_EQ(conflict(pointer(64), pointer(64)), std::nullopt);
}

TEST(Conflict, AFlagMayBeWrittenUnderAKernel) {
  Touch flag = exact(How::write, 0, 4);
  flag.whole = true;
  EXPECT_EQ(conflict(pointer(0), flag), std::nullopt);
  EXPECT_EQ(conflict(in_block(flag, 1), in_block(pointer(0), 1)), std::nullopt);
}

TEST(Conflict, OnATensorItIsTheSameAddressThatCounts) {
  const Touch output = in_block(pointer(64, How::output), 1);
  EXPECT_EQ(conflict(output, in_block(pointer(64), 1)), Cause::learned_output);
  EXPECT_EQ(conflict(in_block(exact(How::read, 0, 128), 1), output), Cause::learned_output);
  EXPECT_EQ(conflict(output, in_block(pointer(68, How::output), 1)), std::nullopt);
  EXPECT_EQ(conflict(in_block(exact(How::write, 0, 128), 1), in_block(pointer(64), 1)),
            Cause::pointer_into_written);
  EXPECT_EQ(conflict(in_block(exact(How::write, 0, 128), 1, false), in_block(pointer(64), 1, false)),
            std::nullopt);
}

TEST(Conflict, OnlyAWriteToABlockThatWasHandedOutAgainMeetsItsOldUse) {
  const Touch old = in_block(pointer(0), 1);
  EXPECT_EQ(conflict(old, in_block(pointer(512, How::output), 2)), Cause::reused_under_work);
  EXPECT_EQ(conflict(old, in_block(pointer(0), 2)), std::nullopt);
  EXPECT_EQ(conflict(in_block(exact(How::read, 0, 64), 1), in_block(exact(How::write, 64, 64), 2)),
            std::nullopt);
}

TEST(Kernel, ReadsWordsWhereAPointerCanBe) {
  const Kernel kernel("_Z1fiP1AIiiES1_4View", std::vector<Parameter>{{0, 4}, {8, 8}, {16, 8}, {24, 40}});
  const std::array<Address, 8> packed = {1, 2, 3, 4, 5, 6, 7, 8};
  std::vector<Word> words;
  kernel.read({.packed = std::as_bytes(std::span(packed))}, words);
  ASSERT_EQ(words.size(), 7U);
  EXPECT_EQ(words[0].value, 2U);
  EXPECT_EQ(kernel.slot_text(1), "parameter 2 (A<int, int>*)");
  EXPECT_EQ(kernel.slot_text(3), "byte 8 of parameter 3 (View)");
  EXPECT_TRUE(kernel.slot(1).small && kernel.slot(1).may_be_end && !kernel.slot(0).may_be_end &&
              !kernel.slot(2).small);
}

}  // namespace
}  // namespace memguard::test
