// All that memguard keeps of one vendor's queued work. Front ends do not use it themselves:
//
// - a call that puts work into a stream makes a StreamWork (stream_work.h), and a launch calls guard_launch
// (launches.h);
// - a call that makes, orders or waits for streams and events takes a handler from stream_calls.h;
// - a vendor that passes on all of the latter sets VendorTraits::shows_order, and answers Questions::is_busy.
#pragma once

#include "interpose/races/kernels.h"
#include "interpose/races/races.h"
#include "interpose/races/uploads.h"

namespace memguard {

// Larger uploads from pageable memory do not fit the driver's staging buffer, and wait for their stream.
inline constexpr Size kStagedUpload = kMiB;

class Ordering {
 public:
  static Ordering& of(Runtime& runtime, Backend& backend) {
    static constinit std::array<PerProcess<Ordering>, 2> all;
    return all[static_cast<size_t>(backend.traits.vendor)].get(runtime, backend);
  }
  static Ordering& of(ThreadState& thread, Library& library) {
    if (thread.library != &library) [[unlikely]] {
      meet(thread, library);
    }
    return *thread.ordering;
  }
  Ordering(Runtime& runtime, Backend& vendor)
      : backend(vendor),
        waits(schedule, vendor),
        races(runtime, vendor, waits),
        uploads(runtime, schedule, waits, races) {}

  StreamName name_of(const ThreadState& thread, const Stream& stream) {
    if (stream.handle > kPerThreadStream) return {.handle = stream.handle};
    const bool own = stream.handle == kPerThreadStream || (stream.handle == 0 && stream.per_thread);
    return {own ? StreamName::What::per_thread : StreamName::What::legacy, own ? thread.id : 0,
            backend.questions.current_context()};
  }
  // Nothing while the stream is being captured, since its work does not run then.
  std::optional<Schedule::Seat> seat_of(ThreadState& thread, const Stream& stream) {
    if (thread.runtime->open_captures.load(std::memory_order_acquire) != 0 &&
        backend.questions.is_capturing(stream))
      return std::nullopt;
    const StreamName name = name_of(thread, stream);
    if (const std::optional<Schedule::Seat> seat = schedule.find_seat(name)) return seat;
    return schedule.take_seat(name, backend.questions.device_of(stream));
  }

  Backend& backend;
  Schedule schedule;
  Kernels kernels;
  Waits waits;
  Races races;
  Uploads uploads;

 private:
  [[gnu::noinline]] static void meet(ThreadState& thread, Library& library) {
    thread.ordering = &of(*thread.runtime, library.backend(*thread.runtime));
    thread.library = &library;
  }
};

}  // namespace memguard
