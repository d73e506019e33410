// The first step of a launch, a copy and a library's call. The usual one meets only device memory that no
// other stream has stamped, and is appended to its stream's ring at once. Any other takes a Submission.
#pragma once

#include "analysis/order/appender.h"
#include "interpose/races/ordering.h"

namespace memguard {

// All of it is for use within a Scope. Each step that may fail shields itself.
class UsualCommand {
 public:
  struct What {
    size_t most_accesses = 0;
    bool may_mark = true;  // it launches, and does not overlap with the launch before it
    const Kernel* kernel = nullptr;
    bool reads_kernel = false;  // the accesses are its arguments
    bool opaque = false;
    bool takes_site = true;  // or else it has that of the library's call that it is part of
  };
  // No stream if the command is not usual.
  struct Place {
    StreamState* stream = nullptr;
    Tick tick = 0;
  };

  // Whether the thread's commands for that driver may be usual at all.
  [[gnu::always_inline]] static bool is_possible(const ThreadState& thread, const Library& driver) {
    return thread.met.library == &driver;
  }
  // `add` gives an Appender the accesses, and says whether it took all.
  template <class Add>
  [[gnu::always_inline]] static Place append(ThreadState& thread, const Route& route, Handle handle,
                                             const What& what, const Add& add) {
    if (what.takes_site && thread.stacks.takes_sites)
      thread.last_site = site_of_call(thread, address_of(what.kernel));
    const uint64_t key = thread.met.ordering->name_of(thread, {handle, false, route.per_thread}).key();
    const bool opaque = what.opaque;
    StreamState* stream = thread.last_stream;
    if (stream->key.load(std::memory_order_relaxed) != key ||
        stream->has(opaque ? UINT8_MAX : StreamState::kMayLag) ||
        thread.runtime->open_captures.load(std::memory_order_relaxed) != 0 ||
        Marks::is_due(*stream, what.may_mark, false)) [[unlikely]] {
      stream = prepare(thread, key, handle, route.per_thread, what.may_mark, opaque);
      if (stream == nullptr) return {};
    }

    Table& table = *thread.table;
    const std::lock_guard lock(stream->lock);
    if (!stream->takes(key) ||
        (!stream->has_room(what.most_accesses) && !make_room(thread, *stream, what.most_accesses)))
      return {};
    const Tick tick = stream->tick + 1;
    Command& command = stream->draft(tick, {&route.name, what.kernel, thread.last_site, t_caller},
                                     table.ticket(), opaque ? Command::kOpaque : 0);
    Appender appender(table, *stream);
    if (!add(appender)) return {};
    stream->enter_locked();
    stream->push(tick, command, appender.end(), opaque);
    if (opaque || (what.reads_kernel && what.kernel->may_write_unseen())) {
      table.note_unread_work();
    } else if (what.kernel != nullptr) {
      table.note_launch();
    }
    if (!opaque && what.reads_kernel && what.kernel->takes_no_address())
      stream->set(StreamState::kMayBeStalled);
    return {stream, tick};
  }

  // The thread is in a call on the stream for as long as this lives. It may be cancelled in the driver.
  explicit UsualCommand(Place place) : place_(place) {}
  UsualCommand(const UsualCommand&) = delete;
  UsualCommand& operator=(const UsualCommand&) = delete;
  [[gnu::always_inline]] ~UsualCommand() { place_.stream->leave(); }

  // With the driver's answer.
  [[gnu::always_inline]] Status close(Status status) const {
    if (status != 0) [[unlikely]] {
      place_.stream->cancel(place_.tick);
    }
    return status;
  }

 private:
  // Finds the stream, lets it catch up and places its mark. Null if the command must be judged.
  static StreamState* prepare(ThreadState& thread, uint64_t key, Handle handle, bool per_thread,
                              bool may_mark, bool opaque);
  static bool make_room(ThreadState& thread, StreamState& stream, size_t accesses) noexcept;

  const Place place_;
};

}  // namespace memguard
