#include "interpose/calls/commands/usual_command.h"

namespace memguard {

StreamState* UsualCommand::prepare(ThreadState& thread, uint64_t key, Handle handle, bool per_thread,
                                   bool may_mark, bool opaque) {
  StreamState* ready = nullptr;
  shielded_lightly(thread, [&] {
    Ordering& ordering = *thread.met.ordering;
    StreamState* stream = ordering.schedule.find(key);
    if (stream == nullptr || thread.runtime->open_captures.load(std::memory_order_relaxed) != 0 ||
        (stream->has(StreamState::kMayLag) && ordering.schedule.catch_up(*stream)))
      return;
    if (Marks::is_due(*stream, may_mark, opaque)) ordering.marks.place(*stream, {handle, false, per_thread});
    ready = thread.last_stream = stream;
  });
  return ready;
}

bool UsualCommand::make_room(ThreadState& thread, StreamState& stream, size_t accesses) noexcept {
  shielded_lightly(thread, [&] { thread.met.ordering->schedule.make_room(stream, accesses); });
  return stream.has_room(accesses);
}

}  // namespace memguard
