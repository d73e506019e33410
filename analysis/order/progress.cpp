// A Schedule's rings, and what they and the marks show of the commands that may be running.
#include <thread>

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
  const Ring<Command>& commands = stream.commands;
  const Tick first = std::max(stream.done() + 1, commands.first);
  Tick last = std::min(first, commands.next - 1);
  while (last + 1 < commands.next && !commands[last].has(Command::kOnHost) &&
         !commands[last + 1].has(Command::kMarked | Command::kOnHost))
    ++last;
  return {first, last};
}

bool has_opaque(const StreamState& stream, Tick first, Tick last) {
  for (Tick tick = std::max(first, stream.commands.first); tick <= std::min<Tick>(last, stream.last_opaque);
       ++tick) {
    if (stream.commands[tick].has(Command::kOpaque)) return true;
  }
  return false;
}

}  // namespace

void StreamState::wait_for_holder() const {
  while ((callers_.load(std::memory_order_acquire) & kHeld) != 0) std::this_thread::yield();
}

// What a finished command has waited for is finished too.
void Schedule::learn_from(const Command& finished) const {
  if (finished.awaited_tick != 0) streams_[finished.awaited_stream]->finished.raise(finished.awaited_tick);
}

// The rings stay small, and so in the caches, unless the GPU is far behind.
void Schedule::make_room(StreamState& stream, size_t accesses) {
  constexpr size_t kFewestCommands = 128;
  Ring<Command>& commands = stream.commands;
  const auto drop_oldest = [&] {
    stream.each_access(commands.first++, [&](const MemoryAccess&) { ++stream.accesses.first; });
  };
  for (const Tick done = retired(stream); commands.first <= done && commands.first != commands.next;
       drop_oldest())
    learn_from(commands[commands.first]);
  const auto fit = [&](auto& ring, size_t more, size_t fewest, size_t most) {
    const size_t wanted = std::clamp(std::bit_ceil(2 * (ring.next - ring.first + more)), fewest, most);
    if (wanted > ring.capacity()) ring.grow(wanted);
    while (!ring.has_room(more + ring.capacity() / 8) && commands.first != commands.next) drop_oldest();
  };
  fit(commands, 1, kFewestCommands, StreamState::kMostCommands);
  fit(stream.accesses, accesses, 2 * kFewestCommands, StreamState::kMostAccesses);
}

void Schedule::keep_rows(StreamState& stream, Tick tick, std::span<const Rows> rows) {
  stream.each_access(tick, [&](MemoryAccess& access) {
    if (access.rows == 0) return;
    if (stream.rows.size() == StreamState::kMostRows) stream.rows.pop_front();
    stream.rows.push_back(rows[access.rows - 1]);
    if (++stream.last_rows == 0)
      stream.rows.erase(stream.rows.begin(), stream.rows.end() - 1), stream.last_rows = 1;
    access.rows = stream.last_rows;
  });
}

void Schedule::cancel(StreamState& stream, Tick tick) {
  const std::lock_guard lock(stream.lock);
  if (tick < stream.commands.first) return;
  uint8_t& flags = stream.commands[tick].flags;
  flags = (flags & Command::kMarked) | Command::kFailed;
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

std::vector<std::pair<StreamId, Tick>> Schedule::unfinished(Handle context) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<StreamId, Tick>> found;
  each_stream(made_, [&](StreamId id) {
    const StreamState& stream = *streams_[id];
    if (is_pending(id, stream.tick) && is_in(stream, context)) found.emplace_back(id, stream.tick);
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
  each_locked([&](StreamState& stream) {
    for (Tick tick = stream.commands.first; tick <= stream.done() && tick < stream.commands.next; ++tick)
      learn_from(stream.commands[tick]);
  });
  each_locked([&](StreamState& stream) { windows[stream.id] = window_of(stream); });

  Flights flights;
  each_locked([&](StreamState& stream) {
    if (!is_in(stream, context) && stream.name.context != 0) return;
    flights.incomplete = flights.incomplete || stream.done() + 1 < stream.commands.first;
    for (Tick tick = windows[stream.id].first; tick <= windows[stream.id].last; ++tick) {
      const Command& command = stream.commands[tick];
      if (command.awaited_tick > windows[command.awaited_stream].last) break;
      if (command.issuer.call == nullptr || command.has(Command::kFailed)) continue;
      InFlight& flight = flights.commands.emplace_back(InFlight{command.issuer, stream.name, command.graph});
      stream.each_access(tick, [&](const MemoryAccess& access) { flight.accesses.push_back(access); });
    }
  });
  return flights;
}

}  // namespace memguard
