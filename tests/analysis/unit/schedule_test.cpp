// The clocks, stamps and rings, against a model that keeps every edge and every byte.
#include <gtest/gtest.h>

#include <bitset>
#include <map>

#include "tests/analysis/unit/queues.h"

namespace memguard::test {
namespace {

// A random program, run on a Schedule and as a graph in which every node knows all that come before it.
class OrderModel : Queues {
 public:
  static constexpr size_t kSteps = 80;

  // Stream 0 is the legacy one. With `pooled`, the bytes are in blocks that end and are handed out again.
  OrderModel(size_t streams, bool pooled) : blocking_(streams, true), ends_(streams), pooled_(pooled) {
    for (size_t i = 1; i < streams; ++i) {
      blocking_[i] = coin();
      schedule->stream_made(handle_of(i), blocking_[i]);
    }
    for (Handle event = 1; event <= kEvents; ++event) schedule->event_made(event, false);
    table.allocate(kBase, kBytes);
    if (pooled) return;
    parts_[0] = {{0, kBytes}, 0};
  }

  // With `complete`, every hazard must be found. Otherwise some may be lost, but none invented.
  void step(size_t number, bool complete) {
    const size_t stream = pick(0, ends_.size() - 1);
    const Handle event = pick(1, kEvents);
    StreamState& state = state_of(stream);
    const Nodes before = next_of(stream);
    const uint64_t what = pick(0, pooled_ ? 15 : 12);
    if (what < 2) {
      schedule->record(event, state);
      events_[event] = ends_[stream] = before;
    } else if (what < 4) {
      schedule->wait(state, event);
      ends_[stream] = before | events_[event];
    } else if (what == 4) {
      schedule->pass(schedule->after_stream(state));
      host_ |= before;
    } else if (what == 5) {
      schedule->pass(schedule->after_event(event));
      host_ |= events_[event];
    } else if (what > 12 || parts_.empty()) {
      hand_out(number);
    } else {
      work(number, stream, before, complete);
    }
  }

  // Other streams take the places.
  void crowd(size_t streams) {
    for (size_t i = 0; i < streams; ++i) submit(new_stream(), {}, [] {});
  }
  // Commands that touch nothing push older ones out of a ring.
  void flood(size_t commands) {
    const size_t stream = pick(0, ends_.size() - 1);
    StreamState& state = state_of(stream);
    for (size_t i = 0; i < commands; ++i) submit(state, {}, [] {});
    ends_[stream] = next_of(stream);
  }

  size_t hazards_found = 0;

 private:
  static constexpr Handle kEvents = 3;
  static constexpr Size kBytes = 64;
  using Nodes = std::bitset<kSteps>;
  struct Node {
    size_t stream;
    std::bitset<kBytes> bytes;
    bool writes;
  };
  struct Part {
    Range offsets;
    size_t made;  // at this step
  };

  static Handle handle_of(size_t stream) { return 0x100 * stream; }
  StreamState& state_of(size_t stream) {
    const auto what = stream == 0 ? StreamName::What::legacy : StreamName::What::made;
    return schedule->follow({what, handle_of(stream), kContext}, kContext, 0);
  }

  Nodes next_of(size_t stream) const {
    Nodes before = ends_[stream];
    for (size_t other = 0; other < ends_.size(); ++other) {
      if (blocking_[stream] && blocking_[other] && (stream == 0 || other == 0)) before |= ends_[other];
    }
    return before;
  }

  void hand_out(size_t number) {
    const Size first = pick(0, 3);
    const Range offsets{16 * first, 16 * pick(first + 1, 4)};
    std::erase_if(parts_, [&](const auto& old) {
      const bool in_the_way = old.second.offsets.intersects(offsets);
      if (in_the_way) table.end_block(kBase + old.first, kNoStack);
      return in_the_way;
    });
    table.tensor(kBase + offsets.begin, offsets.size());
    parts_[offsets.begin] = {offsets, number};
  }

  static Transfer any_transfer_in(Range offsets) {
    if (pick(0, 3) == 0) return linear(kBase + offsets.begin, kBase + offsets.begin, offsets.size());
    const Extent extent{pick(1, 4), pick(1, 3)};
    const Size pitch = pick(4, 6);
    const Size span = (extent.height - 1) * pitch + extent.width;
    const Endpoint end{kBase + pick(offsets.begin, offsets.end - span), Claim::device, pitch};
    return {end, end, extent};
  }

  void work(size_t number, size_t stream, Nodes before, bool complete) {
    const Part part = std::next(parts_.begin(), static_cast<ptrdiff_t>(pick(0, parts_.size() - 1)))->second;
    const Transfer transfer = any_transfer_in(part.offsets);
    Node node{stream, {}, coin()};
    for (const Address byte : bytes_of(transfer.source, transfer.extent)) node.bytes.set(byte - kBase);

    using Found = std::map<size_t, std::pair<size_t, Cause>>;  // by stream, its newest node that conflicts
    Found expected;
    for (const auto& [other, earlier] : nodes_) {
      const bool reused = other < part.made;
      if (!before[other] && !host_[other] && (node.writes || (earlier.writes && !reused)) &&
          (earlier.bytes & node.bytes).any())
        expected[earlier.stream] = {other, reused ? Cause::reused_under_work : Cause::same_bytes};
    }
    const Outcome outcome = submit(state_of(stream), {.site = static_cast<StackId>(number)}, [&] {
      list.add(transfer, node.writes ? Side::destination : Side::source);
    });
    Found found;
    for (const Hazard& hazard : outcome.hazards) {
      const size_t other = hazard.earlier.issuer.site;
      const Node& earlier = nodes_.at(other);
      REQUIRE(!before[other] && !host_[other] && (earlier.bytes & node.bytes).any());
      REQUIRE(expected.contains(earlier.stream) && hazard.is_certain());
      found[earlier.stream] = {other, hazard.cause};
    }
    REQUIRE(!complete || (found == expected && outcome.hazards.size() == expected.size()));
    hazards_found += found.size();
    nodes_[number] = node;
    ends_[stream] = before.set(number);
  }

  std::vector<bool> blocking_;
  std::vector<Nodes> ends_;
  const bool pooled_;
  std::map<Size, Part> parts_;  // the live blocks, or else the allocation
  std::map<Handle, Nodes> events_;
  std::map<size_t, Node> nodes_;
  Nodes host_;
};

// `disturb` runs before one step in ten.
void check_against_model(int times, bool pooled, const std::function<void(OrderModel&)>& disturb = {}) {
  size_t hazards = 0;
  for_all(times, [&] {
    OrderModel model(coin() ? pick(2, 5) : pick(6, 14), pooled);
    for (size_t i = 0; i < OrderModel::kSteps; ++i) {
      if (disturb && pick(0, 9) == 0) disturb(model);
      model.step(i, !disturb);
    }
    hazards += model.hazards_found;
  });
  EXPECT_GT(hazards, static_cast<size_t>(times));
}

TEST(Schedule, FindsJustTheHazardsOfTheModel) { check_against_model(200, false); }

TEST(Schedule, FindsJustTheHazardsOfTheModelAmongBlocksThatAreHandedOutAgain) {
  check_against_model(300, true);
}

TEST(Schedule, InventsNoHazardWhenPlacesChangeHands) {
  check_against_model(100, true, [](OrderModel& model) { model.crowd(pick(1, kFollowedStreams)); });
}

TEST(Schedule, InventsNoHazardWhenRingsOverflow) {
  check_against_model(12, true,
                      [](OrderModel& model) { model.flood(pick(1, 2 * StreamState::kMostCommands)); });
}

}  // namespace
}  // namespace memguard::test
