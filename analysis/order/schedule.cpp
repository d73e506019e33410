// Streams, events and the host: the clocks. Hazards are in search.cpp, and the rings in progress.cpp.
#include "analysis/order/schedule.h"

namespace memguard {

// All are made at once, since threads look at them with no lock.
Schedule::Schedule(const Table& table, bool keeps_done) : table_(table), keeps_done_(keeps_done) {
  for (StreamId id = 0; id < kFollowedStreams; ++id) streams_[id] = std::make_unique<StreamState>(id);
}

void Schedule::stream_made(Handle stream, bool blocking) {
  stream_ended(stream);  // in case its handle's last life ended unseen
  const std::lock_guard lock(mutex_);
  if (non_blocking_.size() >= kMostStreams) non_blocking_.clear();
  if (!blocking) non_blocking_.insert(stream);
}

StreamState* Schedule::stream_ended(Handle stream) {
  const std::lock_guard lock(mutex_);
  non_blocking_.erase(stream);
  const StreamId id = std::ranges::find(keys_, stream) - keys_.begin();
  if (id == kFollowedStreams) return nullptr;
  give(*streams_[id], 0);
  return is_pending(id, streams_[id]->tick) ? streams_[id].get() : nullptr;
}

// The best place is one whose stream is gone and done, then a new one, then an idle one, and last any that
// waits for nothing unseen. Of those that have a stream it weighs only a few, since thousands may be taking
// turns.
StreamState& Schedule::vacate() {
  constexpr size_t kWeighed = 4;
  const auto cost = [&](StreamId id) {
    const StreamState* stream = streams_[id].get();
    if ((made_ & bit_of(id)) == 0) return 1;
    if (stream->tick <= stream->finished) return stream->key == 0 ? 0 : 2;
    return (waiting_unseen_ & bit_of(id)) == 0 ? 3 : 4;
  };
  StreamId best = hand_;
  const StreamSet unmade = ~made_;
  each_stream((made_ & ~taken_) | (unmade & -unmade), [&](StreamId id) {
    if (cost(id) < cost(best)) best = id;
  });
  for (size_t i = 1; i < kFollowedStreams && (i < kWeighed || cost(best) == 4); ++i) {
    if (cost((hand_ + i) % kFollowedStreams) < cost(best)) best = (hand_ + i) % kFollowedStreams;
  }
  if (cost(best) > 1) hand_ = (best + 1) % kFollowedStreams;
  made_ |= bit_of(best);
  StreamState& stream = *streams_[best];
  const std::lock_guard lock(stream.lock);
  give(stream, 0);
  // Should the stream come back, all that it had waited for is out of the way.
  each_stream(stream.clock.streams(), [&](StreamId id) { streams_[id]->presumed.raise(stream.clock[id]); });
  if (!stream.has_ended(stream.tick)) stream.evictions = stream.evictions + 1;
  stream.finished.raise(stream.tick);
  stream.drop_all();
  stream.mark = nullptr;
  if (waiting_unseen_ != 0) set_waiting_unseen(waiting_unseen_ & ~stream.bit);
  stream.clock.clear();
  return stream;
}

void Schedule::give(StreamState& stream, uint64_t key) {
  keys_[stream.id] = key;
  stream.key.store(key, std::memory_order_release);
  taken_ = key != 0 ? taken_ | stream.bit : taken_ & ~stream.bit;
}

void Schedule::find_peers() {
  StreamSet blocking = 0;
  StreamSet legacy = 0;
  each_stream(made_, [&](StreamId id) {
    if (streams_[id]->blocking) blocking |= bit_of(id);
    if (streams_[id]->name.what == StreamName::What::legacy) legacy |= bit_of(id);
  });
  std::array<StreamSet, kFollowedStreams> peers{};
  each_stream(legacy, [&](StreamId hub) {
    each_stream(blocking & ~legacy, [&](StreamId other) {
      const Handle context = streams_[other]->name.context;
      if (context != 0 && context != streams_[hub]->name.context) return;
      peers[hub] |= bit_of(other);
      peers[other] |= bit_of(hub);
    });
  });
  each_stream(made_, [&](StreamId id) { streams_[id]->peers = peers[id]; });
  set_waiting_unseen(waiting_unseen_);
}

void Schedule::set_waiting_unseen(StreamSet streams) {
  waiting_unseen_ = streams;
  each_stream(made_, [&](StreamId id) {
    streams_[id]->set(StreamState::kMayLag, (streams_[id]->peers | streams) != 0);
  });
}

StreamState& Schedule::follow(const StreamName& name, Handle owner, int device) {
  const std::lock_guard lock(mutex_);
  const StreamId known = std::ranges::find(keys_, name.key()) - keys_.begin();
  StreamState& stream = known != kFollowedStreams ? *streams_[known] : vacate();
  if (known == kFollowedStreams) {
    const bool had_peers = stream.peers != 0;
    stream.name = name;
    stream.owner = owner;
    stream.device = device;
    stream.blocking = name.what != StreamName::What::made || !non_blocking_.contains(name.handle);
    if (had_peers || stream.blocking) find_peers();
    give(stream, name.key());
  }
  hints_[hint_of(name.key())] = &stream;
  return stream;
}

std::optional<StreamName> Schedule::name_of(StreamId stream) const {
  const std::lock_guard lock(mutex_);
  return keys_[stream] != 0 ? std::optional(streams_[stream]->name) : std::nullopt;
}

Handle Schedule::owner_of(StreamId stream) const {
  const std::lock_guard lock(mutex_);
  return streams_[stream]->owner;
}

void Schedule::context_ended(Handle context) {
  pass(after_context(context));
  const std::lock_guard lock(mutex_);
  each_stream(made_, [&](StreamId id) {
    StreamState& stream = *streams_[id];
    if (!is_in(stream, context)) return;
    give(stream, 0);
    stream.finished.raise(stream.tick);
    stream.mark = nullptr;
  });
}

// All the work of those streams, and what it is after. A command that another thread is only now handing to
// the driver may come too late for it.
Clock Schedule::all_of(StreamSet streams) const {
  Clock clock;
  each_stream(streams, [&](StreamId id) {
    const StreamState& stream = *streams_[id];
    const Tick tick = stream.tick;
    clock.join(stream.clock);
    clock.raise(id, tick, !stream.has_callers());
  });
  return clock;
}

// Each wait is a command, which tells the stream's peers that there is news, and a fault's report what had
// ended.
void Schedule::advance(StreamState& stream, const Clock& after, bool sure) {
  const std::lock_guard lock(stream.lock);
  each_stream(after.streams() & ~stream.bit, [&](StreamId id) {
    if (after[id] <= stream.clock[id]) return;
    const bool surely = sure && after.is_sure(id);
    streams_[id]->told.raise(after[id]);
    stream.clock.raise(id, after[id], surely);
    if (after[id] <= streams_[id]->finished) return;
    append(stream,
           {.flags = static_cast<uint8_t>(surely ? Command::kWait : 0),
            .awaited_stream = static_cast<uint8_t>(id),
            .subject = after[id]},
           {});
    stream.set(StreamState::kMayBeStalled);
  });
}

bool Schedule::is_behind_unseen(const Clock& clock) const {
  bool behind = false;
  each_stream(waiting_unseen_, [&](StreamId id) { behind = behind || clock[id] > streams_[id]->finished; });
  return behind;
}

bool Schedule::catch_up(StreamState& stream) {
  bool lags = false;
  each_stream(stream.peers, [&](StreamId peer) { lags = lags || streams_[peer]->tick > stream.clock[peer]; });
  if (lags) {
    const std::lock_guard lock(mutex_);
    advance(stream, all_of(stream.peers), true);
  }
  return is_behind_unseen(stream.clock);
}

void Schedule::event_made(Handle event, bool shared) {
  forget_event(event);
  const std::lock_guard lock(mutex_);
  if (events_.size() >= kMostEvents) events_.clear();
  shared_events_.erase(event);
  shared ? static_cast<void>(shared_events_.insert(event)) : events_[event].clear();
}

void Schedule::forget_event(Handle event) {
  const std::lock_guard lock(mutex_);
  events_.erase(event);
}

void Schedule::record(Handle event, StreamState& stream, bool sure) {
  catch_up(stream);
  std::unique_lock lock(mutex_);
  if (shared_events_.contains(event)) {
    lock.unlock();
    return signal(stream);
  }
  if (events_.size() >= kMostEvents && !events_.contains(event)) events_.clear();
  stream.told.raise(stream.tick);
  Clock& moment = events_[event];
  moment.clear();
  moment.join(stream.clock, sure);
  moment.raise(stream.id, stream.tick, sure && !stream.has_callers());
}

void Schedule::wait(StreamState& stream, Handle event, bool sure) {
  catch_up(stream);
  std::unique_lock lock(mutex_);
  const auto known = events_.find(event);
  if (known != events_.end()) return advance(stream, known->second, sure);
  lock.unlock();
  wait_unseen(stream);
}

void Schedule::order(StreamState& earlier, Tick tick, StreamState& later, bool sure) {
  const std::lock_guard lock(mutex_);
  Clock moment;
  moment.join(earlier.clock, earlier.tick == tick);
  moment.raise(earlier.id, tick);
  advance(later, moment, sure);
}

void Schedule::wait_unseen(StreamState& stream) {
  const std::lock_guard lock(mutex_);
  advance(stream, all_of(made_), false);
  const std::lock_guard own(stream.lock);
  stream.unseen_wait = append(stream, {.flags = Command::kOpaque}, {});
  stream.clock.raise(stream.id, stream.unseen_wait);
  stream.set(StreamState::kMayBeStalled);
  set_waiting_unseen(waiting_unseen_ | stream.bit);
}

void Schedule::signal(StreamState& stream) {
  catch_up(stream);
  each_stream(stream.clock.streams(), [&](StreamId id) { streams_[id]->presumed.raise(stream.clock[id]); });
  stream.presumed.raise(stream.tick);
}

// The legacy stream waits for the blocking ones. They need not wait for its later work, but may.
Clock Schedule::after_stream(StreamState& stream) {
  const std::lock_guard lock(mutex_);
  Clock moment = all_of(stream.bit);
  if (stream.peers != 0) moment.join(all_of(stream.peers), stream.name.what == StreamName::What::legacy);
  return moment;
}

Clock Schedule::after_event(Handle event) {
  const std::lock_guard lock(mutex_);
  if (const auto known = events_.find(event); known != events_.end()) return known->second;
  Clock any = all_of(made_);
  any.doubt();
  return any;
}

Clock Schedule::after_context(Handle context) {
  const std::lock_guard lock(mutex_);
  StreamSet streams = 0;
  each_stream(made_, [&](StreamId id) {
    if (is_in(*streams_[id], context) || streams_[id]->name.context == 0) streams |= bit_of(id);
  });
  return all_of(streams);
}

Clock Schedule::after_device(int device) {
  const std::lock_guard lock(mutex_);
  StreamSet streams = 0;
  each_stream(made_, [&](StreamId id) {
    const int own = streams_[id]->device;
    if (device == kNoDevice || own == kNoDevice || own == device) streams |= bit_of(id);
  });
  return all_of(streams);
}

void Schedule::pass(const Clock& moment) {
  const bool was_unseen = is_behind_unseen(moment);
  each_stream(moment.streams(), [&](StreamId id) {
    (moment.is_sure(id) ? streams_[id]->finished : streams_[id]->presumed).raise(moment[id]);
  });
  if (!was_unseen) return;
  // Any work at all may be what has ended the unseen wait.
  const std::lock_guard lock(mutex_);
  StreamSet waiting = waiting_unseen_;
  each_stream(made_, [&](StreamId id) {
    StreamState& stream = *streams_[id];
    stream.presumed.raise(stream.tick);
    if (stream.unseen_wait <= stream.finished) waiting &= ~stream.bit;
  });
  set_waiting_unseen(waiting);
}

// The stream's clock may have waits that were queued after that tick.
void Schedule::pass_with_its_past(StreamState& stream, Tick newest, Tick tick) {
  Clock moment;
  {
    const std::lock_guard lock(mutex_);
    moment.join(stream.clock, stream.tick == newest);
  }
  moment.raise(stream.id, tick);
  pass(moment);
}

}  // namespace memguard
