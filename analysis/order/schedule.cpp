// Streams, events and the host: the clocks. The touches are in pending.cpp.
#include "analysis/order/schedule.h"

namespace memguard {

void Schedule::stream_made(Handle stream, Handle context, bool blocking) {
  stream_ended(stream);  // in case its handle's last life ended unseen
  const std::lock_guard lock(mutex_);
  if (streams_.size() >= kMostStreams) streams_.clear();
  streams_[stream] = {context, blocking};
}

std::optional<size_t> Schedule::stream_ended(Handle stream) {
  const std::lock_guard lock(mutex_);
  streams_.erase(stream);
  std::optional<size_t> busy;
  each_lane(lanes_made_, [&](size_t number) {
    Lane& lane = *lanes_[number];
    if (lane.key != stream) return;
    give(lane, 0);
    if (is_pending(number, lane.tick)) busy = number;
  });
  return busy;
}

// The best is one whose stream is gone and done, then a new one, then an idle one, and last any that waits
// for nothing unseen. Of those that have a stream it weighs only a few, since thousands may be taking turns.
Lane& Schedule::vacate_lane() {
  constexpr size_t kWeighed = 4;
  const auto cost = [&](size_t number) {
    const Lane* lane = lanes_[number].get();
    if (lane == nullptr) return 1;
    if (lane->tick <= finished_[number]) return lane->key == 0 ? 0 : 2;
    return (waiting_unseen_ & lane_bit(number)) == 0 ? 3 : 4;
  };
  size_t best = hand_;
  const LaneSet unmade = ~lanes_made_;
  each_lane((lanes_made_ & ~seated_) | (unmade & -unmade), [&](size_t number) {
    if (cost(number) < cost(best)) best = number;
  });
  for (size_t i = 1; i < kLanes && (i < kWeighed || cost(best) == 4); ++i) {
    if (cost((hand_ + i) % kLanes) < cost(best)) best = (hand_ + i) % kLanes;
  }
  if (cost(best) > 1) hand_ = (best + 1) % kLanes;
  if (lanes_[best] == nullptr) {
    lanes_[best] = std::make_unique<Lane>();
    lanes_[best]->number = best;
    lanes_made_ |= lane_bit(best);
  }
  Lane& lane = *lanes_[best];
  const std::lock_guard lock(lane.mutex);
  give(lane, 0);
  // Should the stream come back, all that it had waited for is out of the way.
  presumed_.join(lane.clock);
  presumed_.raise(best, lane.tick);
  finished_.raise(best, lane.tick);
  waiting_unseen_ &= ~lane_bit(best);
  lane.clock.clear();
  return lane;
}

void Schedule::give(Lane& lane, uint64_t key) {
  keys_[lane.number] = key;
  lane.key.store(key, std::memory_order_release);
  seated_ = key != 0 ? seated_ | lane_bit(lane.number) : seated_ & ~lane_bit(lane.number);
}

void Schedule::find_peers() {
  LaneSet blocking = 0;
  LaneSet legacy = 0;
  each_lane(lanes_made_, [&](size_t number) {
    if (lanes_[number]->blocking) blocking |= lane_bit(number);
    if (lanes_[number]->name.what == StreamName::What::legacy) legacy |= lane_bit(number);
  });
  std::array<LaneSet, kLanes> peers{};
  each_lane(legacy, [&](size_t hub) {
    each_lane(blocking & ~legacy, [&](size_t other) {
      const Handle context = lanes_[other]->name.context;
      if (context != 0 && context != lanes_[hub]->name.context) return;
      peers[hub] |= lane_bit(other);
      peers[other] |= lane_bit(hub);
    });
  });
  each_lane(lanes_made_, [&](size_t number) { lanes_[number]->peers = peers[number]; });
}

Schedule::Seat Schedule::take_seat(const StreamName& name, int device) {
  const std::lock_guard lock(mutex_);
  Seat seat{nullptr, name.key()};
  const size_t held = std::ranges::find(keys_, seat.key) - keys_.begin();
  if (held != kLanes) {
    seat.lane = lanes_[held].get();
  } else {
    seat.lane = &vacate_lane();
    const bool had_peers = seat.lane->peers != 0;
    StreamTraits traits{name.context};
    if (name.what == StreamName::What::made) {
      const auto known = streams_.find(name.handle);
      traits = known != streams_.end() ? known->second : StreamTraits{};
    }
    seat.lane->name = {name.what, name.handle, traits.context};
    seat.lane->blocking = traits.blocking;
    seat.lane->device = device;
    if (had_peers || traits.blocking) find_peers();
    give(*seat.lane, seat.key);
  }
  hints_[hint_of(seat.key)] = seat.lane;
  return seat;
}

std::optional<StreamName> Schedule::stream_in(size_t lane) {
  const std::lock_guard lock(mutex_);
  return lanes_[lane]->key != 0 ? std::optional(lanes_[lane]->name) : std::nullopt;
}

// All the work of those lanes, and what it is after.
Clock Schedule::all_of(LaneSet lanes) const {
  Clock clock;
  each_lane(lanes, [&](size_t number) {
    clock.join(lanes_[number]->clock);
    clock.raise(number, lanes_[number]->tick);
  });
  return clock;
}

// What work that is queued now would be after.
Clock Schedule::next_of(const Seat& seat) const {
  return seat.lane != nullptr && seat.held() ? all_of(lane_bit(seat.lane->number) | seat.lane->peers)
                                             : Clock{};
}

// The tick tells the peers that there is news.
void Schedule::advance(const Seat& seat, const Clock& after) {
  if (!seat.held()) return presumed_.join(after);
  seat.lane->clock.join(next_of(seat));
  seat.lane->clock.join(after);
  const std::lock_guard lock(seat.lane->mutex);
  ++seat.lane->tick;
}

bool Schedule::is_behind_unseen(const Clock& clock) const {
  bool behind = false;
  each_lane(waiting_unseen_, [&](size_t number) { behind = behind || clock[number] > finished_[number]; });
  return behind;
}

bool Schedule::catch_up(const Seat& seat) {
  const Lane& lane = *seat.lane;
  bool lags = false;
  each_lane(lane.peers.load(std::memory_order_acquire), [&](size_t peer) {
    lags = lags || lanes_[peer]->tick.load(std::memory_order_relaxed) > lane.clock[peer];
  });
  if (lags) {
    const std::lock_guard lock(mutex_);
    advance(seat, {});
  }
  return is_behind_unseen(lane.clock);
}

void Schedule::event_made(Handle event) {
  const std::lock_guard lock(mutex_);
  if (events_.size() >= kMostEvents) events_.clear();
  events_[event].clear();
  lost_events_.erase(event);
}

void Schedule::event_ended(Handle event) {
  const std::lock_guard lock(mutex_);
  events_.erase(event);
  lost_events_.erase(event);
}

void Schedule::lose_event(Handle event) {
  const std::lock_guard lock(mutex_);
  events_.erase(event);
  lost_events_.insert(event);
}

void Schedule::record(Handle event, const Seat& seat) {
  const std::lock_guard lock(mutex_);
  advance(seat, {});
  if (lost_events_.contains(event)) return presumed_.join(next_of(seat));
  if (events_.size() >= kMostEvents && !events_.contains(event)) events_.clear();
  events_[event] = next_of(seat);
}

void Schedule::wait(const Seat& seat, Handle event) {
  std::unique_lock lock(mutex_);
  const auto known = events_.find(event);
  if (known != events_.end()) return advance(seat, known->second);
  lock.unlock();
  wait_unseen(seat);
}

void Schedule::wait_unseen(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  advance(seat, all_of(lanes_made_));
  seat.lane->unseen_wait = seat.lane->tick;
  seat.lane->clock.raise(seat.lane->number, seat.lane->unseen_wait);
  waiting_unseen_ |= lane_bit(seat.lane->number);
}

void Schedule::signal(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  presumed_.join(next_of(seat));
}

Schedule::Moment Schedule::after_stream(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  return {next_of(seat)};
}

Schedule::Moment Schedule::after_work_in(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  if (seat.lane == nullptr || !seat.held() || seat.lane->name.what == StreamName::What::legacy)
    return {next_of(seat)};
  return {all_of(lane_bit(seat.lane->number))};
}

Schedule::Moment Schedule::after_lane(size_t lane) {
  const std::lock_guard lock(mutex_);
  return {all_of(lane_bit(lane))};
}

Schedule::Moment Schedule::after_event(Handle event) {
  const std::lock_guard lock(mutex_);
  const auto known = events_.find(event);
  return known != events_.end() ? Moment{known->second} : Moment{all_of(lanes_made_), false};
}

Schedule::Moment Schedule::after_device(int device) {
  const std::lock_guard lock(mutex_);
  LaneSet lanes = 0;
  each_lane(lanes_made_, [&](size_t number) {
    const int own = lanes_[number]->device;
    if (device == kNoDevice || own == kNoDevice || own == device) lanes |= lane_bit(number);
  });
  return {all_of(lanes)};
}

void Schedule::pass(const Moment& moment) {
  const std::lock_guard lock(mutex_);
  // Any work at all may be what has ended the unseen wait.
  presumed_.join(is_behind_unseen(moment.clock) ? all_of(lanes_made_) : moment.clock);
  if (!moment.sure) return;
  finished_.join(moment.clock);
  each_lane(waiting_unseen_, [&](size_t number) {
    if (lanes_[number]->unseen_wait <= finished_[number]) waiting_unseen_ &= ~lane_bit(number);
  });
}

std::vector<std::pair<size_t, Tick>> Schedule::unfinished(Handle context) {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<size_t, Tick>> found;
  each_lane(lanes_made_, [&](size_t number) {
    const Lane& lane = *lanes_[number];
    if (is_pending(number, lane.tick) &&
        (context == 0 || lane.name.context == context || lane.name.context == 0))
      found.emplace_back(number, lane.tick);
  });
  return found;
}

void Schedule::context_ended(Handle context) {
  std::unique_lock lock(mutex_);
  LaneSet ended = 0;
  each_lane(lanes_made_, [&](size_t number) {
    const Handle own = lanes_[number]->name.context;
    if (own != context && own != 0) return;
    give(*lanes_[number], 0);
    ended |= lane_bit(number);
  });
  std::erase_if(streams_, [&](const auto& stream) { return stream.second.context == context; });
  const Moment moment{all_of(ended)};
  lock.unlock();
  pass(moment);
}

}  // namespace memguard
