// All that memguard keeps of one vendor's queued work. Front ends do not use it themselves: a call that puts
// work into a stream makes a Submission, and one that makes, orders or waits for streams and events takes a
// handler from stream_calls.h.
#pragma once

#include "interpose/races/kernels.h"
#include "interpose/races/marks.h"
#include "interpose/races/races.h"
#include "interpose/races/uploads.h"

namespace memguard {

class Ordering {
 public:
  static Ordering& of(Runtime& runtime, Backend& backend) {
    static constinit std::array<PerProcess<Ordering>, 2> all;
    return all[static_cast<size_t>(backend.traits.vendor)].get(runtime, backend);
  }
  [[gnu::always_inline]] static Ordering& of(ThreadState& thread, Library& driver) {
    if (thread.met.library != &driver) [[unlikely]] {
      meet(thread, driver);
    }
    return *thread.met.ordering;
  }
  Ordering(Runtime& runtime, Backend& vendor)
      : backend(vendor),
        schedule(runtime.table, runtime.options.level == Level::deep),
        marks(schedule, vendor),
        waits(schedule, vendor),
        races(runtime, schedule, vendor, waits),
        uploads(runtime, schedule, waits, races) {}

  [[gnu::always_inline]] StreamName name_of(const ThreadState& thread, const Stream& stream) {
    if (stream.handle > kPerThreadStream) return {.handle = stream.handle};
    const bool own = stream.handle == kPerThreadStream || (stream.handle == 0 && stream.per_thread);
    return {own ? StreamName::What::per_thread : StreamName::What::legacy, own ? thread.id : 0,
            backend.questions.current_context()};
  }
  // Null while the stream is being captured, since its work does not run then. `key` gets its key.
  [[gnu::always_inline]] StreamState* state_of(ThreadState& thread, const Stream& stream, uint64_t& key) {
    if (thread.runtime->open_captures.load(std::memory_order_acquire) != 0 &&
        backend.questions.is_capturing(stream))
      return nullptr;
    key = name_of(thread, stream).key();
    StreamState* state = schedule.find(key);
    return state != nullptr ? state : &follow(thread, stream);
  }
  StreamState* state_of(ThreadState& thread, const Stream& stream) {
    uint64_t key = 0;
    return state_of(thread, stream, key);
  }
  void context_ended(Handle context) {
    schedule.context_ended(context);
    marks.context_ended(context);
    waits.context_ended(context);
    kernels.forget_handles();
  }

  Backend& backend;
  Schedule schedule;
  Kernels kernels;
  Marks marks;
  Waits waits;
  Races races;
  Uploads uploads;

 private:
  [[gnu::noinline]] static void meet(ThreadState& thread, Library& library) {
    Ordering& ordering = of(*thread.runtime, library.backend(*thread.runtime));
    const bool is_plain = thread.follows_work && !thread.deep && !ordering.backend.traits.launches_block;
    thread.last_stream = &ordering.schedule[0];
    thread.met = {is_plain ? &library : nullptr, &ordering};
  }
  [[gnu::noinline]] StreamState& follow(ThreadState& thread, const Stream& stream) {
    StreamName name = name_of(thread, stream);
    if (name.what == StreamName::What::made) name.context = backend.questions.context_of(stream);
    return schedule.follow(name, backend.questions.owner_of(name.context),
                           backend.questions.device_of(stream));
  }
};

}  // namespace memguard
