// A Schedule's touches and launches: searching them. What keeps them is in the header, as part of the fast
// path.
#include "analysis/order/schedule.h"

#include <utility>

namespace memguard {

// It also takes the lane out of the touch's cell, if it has nothing pending there.
void Schedule::search(Lane& lane, Tick ordered, const Touch& touch, std::optional<Hazard>& found) {
  const Tick passed = std::max(ordered, presumed_[lane.number]);
  bool used = false;
  bool written = false;
  const Pending* at = lane.touches.find(lane.newest(touch.cell));
  for (size_t step = 0; at != nullptr && at->tick > finished_[lane.number] && step < kMostSteps; ++step) {
    if (at->tick <= passed) return;
    used = used || at->touch.cell == touch.cell;
    written = written || (at->touch.cell == touch.cell && at->touch.may_write());
    if (const std::optional<Cause> cause = conflict(at->touch, touch)) {
      // A download has yet to prove its fault, so any other hazard comes first; and then the newest.
      const auto rank = [](Cause why, Tick tick) {
        return std::pair(why != Cause::download_too_early, tick);
      };
      if (!found || rank(*cause, at->tick) > rank(found->cause, found->tick))
        found = Hazard{*cause, {at->touch, at->issuer, lane.name}, {touch}, lane.number, at->tick};
      if (cause != Cause::download_too_early) return;
    }
    at = lane.touches.find(at->previous);
  }
  if (!used) cells_[touch.cell].users &= ~lane_bit(lane.number);
  if (!written) cells_[touch.cell].writers &= ~lane_bit(lane.number);
}

std::vector<Hazard> Schedule::hazards(const Seat& seat, std::span<const Touch> touches) {
  const std::lock_guard lock(mutex_);
  const Clock ordered = next_of(seat);
  std::vector<Hazard> all;
  if (is_behind_unseen(ordered) || (seat.lane != nullptr && !seat.held())) return all;
  const auto lanes_of = [&](const Touch& touch) {
    return (touch.minds_readers() ? cells_[touch.cell].users : cells_[touch.cell].writers).load();
  };
  LaneSet others = 0;
  for (const Touch& touch : touches) others |= lanes_of(touch);
  if (seat.lane != nullptr) others &= ~lane_bit(seat.lane->number);
  each_lane(others, [&](size_t number) {
    Lane& lane = *lanes_[number];
    const std::lock_guard lane_lock(lane.mutex);
    std::optional<Hazard> found;
    for (const Touch& touch : touches) {
      if ((lanes_of(touch) & lane_bit(number)) != 0) search(lane, ordered[number], touch, found);
    }
    if (!found) return;
    if (seat.lane != nullptr) found->later.stream = seat.lane->name;
    all.push_back(*found);
  });
  return all;
}

void Schedule::forget(const Touch& end) {
  each_lane(cells_[end.cell].users, [&](size_t number) {
    Lane& lane = *lanes_[number];
    const std::lock_guard lock(lane.mutex);
    // Each takes its place in the chain along, so that the next free does not walk over it again.
    for (uint64_t* link = &lane.newest(end.cell); Pending* at = lane.touches.find(*link);) {
      if (at->tick <= presumed_[number]) break;
      if (at->touch.bytes.intersects(end.bytes)) {
        *link = at->previous;
      } else {
        link = &at->previous;
      }
    }
  });
}

bool Schedule::may_be_written(const Touch& touch) {
  bool written = waiting_unseen_ != 0;
  each_lane(cells_[touch.cell].writers, [&](size_t number) {
    Lane& lane = *lanes_[number];
    const std::lock_guard lock(lane.mutex);
    bool any = false;
    size_t steps = 0;
    for (const Pending* at = lane.touches.find(lane.newest(touch.cell));
         at != nullptr && at->tick > finished_[number] && !written; at = lane.touches.find(at->previous)) {
      const Touch& other = at->touch;
      any = any || other.may_write();
      written = ++steps > kMostSteps ||
                (other.may_write() && (other.exact() ? other.bytes : other.owner).intersects(touch.bytes));
    }
    if (!any && !written) cells_[touch.cell].writers &= ~lane_bit(number);
  });
  return written;
}

Schedule::Flights Schedule::in_flight(Handle context) {
  const std::lock_guard lock(mutex_);
  Flights flights;
  each_lane(lanes_made_, [&](size_t number) {
    Lane& lane = *lanes_[number];
    if (context != 0 && lane.name.context != 0 && lane.name.context != context) return;
    const std::lock_guard lane_lock(lane.mutex);
    uint64_t first = lane.launches.last() + 1;
    const Launch* before = lane.launches.find(first - 1);
    while (before != nullptr && before->tick > finished_[number]) before = lane.launches.find(--first - 1);
    flights.incomplete = flights.incomplete || (before == nullptr && first > 1);
    for (; first <= lane.launches.last(); ++first) {
      const Launch& launch = *lane.launches.find(first);
      if (launch.nodes == nullptr) {
        const std::span words = std::span(launch.words).first(launch.word_count);
        flights.launches.push_back({launch.issuer, lane.name, std::nullopt, {words.begin(), words.end()}});
        continue;
      }
      // A graph that is replayed without a wait counts once.
      const Launch* next = first < lane.launches.last() ? lane.launches.find(first + 1) : nullptr;
      if (next != nullptr && next->nodes == launch.nodes) continue;
      for (const KernelNode& node : *launch.nodes)
        flights.launches.push_back(
            {{launch.issuer.call, node.kernel, launch.issuer.site}, lane.name, node.number, node.words});
    }
  });
  return flights;
}

}  // namespace memguard
