// A Schedule's rings, and what they and the marks show of the commands that may be running.
#include <thread>
#include <utility>

#include "analysis/order/schedule.h"

namespace memguard {
namespace {

// The commands from `first` to `last` may be running: they come after the last mark that has been written,
// and before the next.
struct Window {
  Tick first = 0;
  Tick last = 0;
};

// It needs the stream's lock.
Window window_of(const StreamState& stream) {
  const Tick first = std::max(stream.done() + 1, stream.oldest());
  Tick last = std::min<Tick>(first, stream.tick);
  while (last < stream.tick && !stream[last].has(Command::kOnHost | Command::kMarkAfter) &&
         !stream[last + 1].has(Command::kOnHost))
    ++last;
  return {first, last};
}

bool has_opaque(const StreamState& stream, Tick first, Tick last) {
  for (Tick tick = std::max(first, stream.oldest()); tick <= std::min<Tick>(last, stream.last_opaque);
       ++tick) {
    if (stream[tick].has(Command::kOpaque)) return true;
  }
  return false;
}

}  // namespace

void StreamState::enter() {
  std::unique_lock own(lock);
  for (; held_; own.lock()) {
    own.unlock();
    std::this_thread::yield();
  }
  enter_locked();
}

bool StreamState::try_hold() {
  const std::lock_guard own(lock);
  return !has_callers() && !std::exchange(held_, true);
}

void StreamState::release() {
  const std::lock_guard own(lock);
  held_ = false;
}

void StreamState::note_mark(Tick marked) {
  const std::lock_guard own(lock);
  if (marked >= oldest()) (*this)[marked].flags |= Command::kMarkAfter;
}

void StreamState::cancel(Tick failed) {
  const std::lock_guard own(lock);
  if (failed < oldest()) return;
  uint8_t& flags = (*this)[failed].flags;
  flags = (flags & Command::kMarkAfter) | Command::kFailed;
}

// What a finished command has waited for is finished too.
void Schedule::learn_from_waits(const StreamState& stream, Tick done) const {
  for (Tick tick = stream.oldest(); stream.clock.streams() != 0 && tick <= std::min<Tick>(done, stream.tick);
       ++tick) {
    if (stream[tick].has(Command::kWait))
      streams_[stream[tick].awaited_stream]->finished.raise(stream[tick].subject);
  }
}

void Schedule::make_room(StreamState& stream, size_t accesses) {
  const Tick done = retired(stream);
  learn_from_waits(stream, done);
  stream.make_room(accesses, done);
  if ((with_news_.load() & stream.bit) == 0) with_news_ |= stream.bit;
}

Tick Schedule::append(StreamState& stream, const Command& command, std::span<const MemoryAccess> accesses) {
  accesses = accesses.first(std::min(accesses.size(), CommandRing::kMostAccesses / 2));
  if (!stream.has_room(accesses.size())) make_room(stream, accesses.size());
  const Tick tick = stream.tick + 1;
  Command& kept = stream.draft(tick, command.issuer(), command.serial, command.flags);
  kept.awaited_stream = command.awaited_stream;
  kept.subject = command.subject;
  stream.push(tick, kept, std::copy_n(accesses.data(), accesses.size(), stream.cursor()),
              command.has(Command::kOpaque));
  return tick;
}

Tick Schedule::queue(StreamState& stream, uint64_t key, const Command& command, const AccessList& accesses) {
  const std::lock_guard lock(stream.lock);
  if (stream.key.load(std::memory_order_relaxed) != key) return 0;
  const Tick tick = append(stream, command, accesses.all());
  if (!accesses.rows().empty()) stream.keep_rows(accesses.rows());
  return tick;
}

bool Schedule::is_behind_opaque(const StreamState& stream) const {
  bool behind = false;
  each_stream(stream.bit | stream.clock.streams(), [&](StreamId id) {
    const StreamState& other = *streams_[id];
    if (other.last_opaque <= other.finished) return;
    const Tick done = other.done();
    behind = behind || (other.last_opaque > done && (id == stream.id || stream.clock[id] > done));
  });
  return behind;
}

// The legacy stream is idle only when the blocking ones are, whatever they were given later.
Schedule::Outlook Schedule::outlook(StreamId id, Tick tick) const {
  const StreamState& own = *streams_[id];
  const StreamSet idle_with =
      name_of(id).value_or(StreamName{}).what == StreamName::What::legacy ? own.peers : Relaxed<StreamSet>();
  Outlook outlook;
  each_stream(own.bit | own.clock.streams() | idle_with, [&](StreamId other) {
    StreamState& stream = *streams_[other];
    const std::lock_guard lock(stream.lock);
    const Window window = window_of(stream);
    const bool all_counts = ((own.bit | idle_with) & stream.bit) != 0;
    const Tick before = other == id ? tick - 1 : own.clock[other];
    outlook.motion += all_counts ? window.first : std::min(window.first, before);
    outlook.opaque_may_run =
        outlook.opaque_may_run ||
        has_opaque(stream, window.first, all_counts ? window.last : std::min(window.last, before));
    outlook.opaque_ahead = outlook.opaque_ahead || has_opaque(stream, window.first, before);
    if (other == id) outlook.may_be_overtaken = has_opaque(stream, tick + 1, window.last);
  });
  return outlook;
}

Tick Schedule::last_use(StreamId id, Range bytes, bool hints) const {
  StreamState& stream = *streams_[id];
  const std::lock_guard lock(stream.lock);
  const auto names = [&](const MemoryAccess& access) {
    return access.bytes.intersects(bytes) && (hints || access.how != MemoryAccess::How::hint);
  };
  for (Tick tick = stream.tick; tick >= stream.oldest() && tick > retired(stream); --tick) {
    if (!stream[tick].has(Command::kFailed) && std::ranges::any_of(stream[tick].accesses(), names))
      return tick;
  }
  return 0;
}

bool Schedule::has_opaque_work(Handle context) const {
  return std::ranges::any_of(unfinished(context), [&](const auto& last) {
    const StreamState& stream = *streams_[last.first];
    return !stream.has_ended(stream.last_opaque);
  });
}

std::vector<std::pair<StreamId, Tick>> Schedule::unfinished(Handle context) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<StreamId, Tick>> found;
  each_stream(made_, [&](StreamId id) {
    const StreamState& stream = *streams_[id];
    if (!stream.has_ended(stream.tick) && is_in(stream, context)) found.emplace_back(id, stream.tick);
  });
  return found;
}

Schedule::Flights Schedule::in_flight(Handle context) {
  const std::lock_guard lock(mutex_);
  std::array<Window, kFollowedStreams> windows;
  const auto each_locked = [&](const auto& visit) {
    each_stream(made_, [&](StreamId id) {
      const std::lock_guard own(streams_[id]->lock);
      visit(*streams_[id]);
    });
  };
  // A stream's waits include all that the awaited work had waited for, so one round is enough.
  each_locked([&](StreamState& stream) { learn_from_waits(stream, stream.done()); });
  each_locked([&](StreamState& stream) { windows[stream.id] = window_of(stream); });

  Flights flights;
  each_locked([&](StreamState& stream) {
    if (!is_in(stream, context) && stream.name.context != 0) return;
    flights.incomplete = flights.incomplete || stream.done() + 1 < stream.oldest();
    for (Tick tick = windows[stream.id].first; tick <= windows[stream.id].last; ++tick) {
      const Command& command = stream[tick];
      if (command.has(Command::kWait) && command.subject > windows[command.awaited_stream].last) break;
      if (command.call == nullptr || command.has(Command::kFailed)) continue;
      const std::span accesses = command.accesses();
      flights.commands.push_back({command.issuer(),
                                  stream.name,
                                  command.has(Command::kGraph) ? command.subject : 0,
                                  std::nullopt,
                                  {accesses.begin(), accesses.end()}});
    }
  });
  return flights;
}

}  // namespace memguard
