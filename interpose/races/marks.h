// Has each stream write, now and then, how far it has come, into a page that the CPU can read at any time.
#pragma once

#include <chrono>
#include <map>

#include "analysis/order/schedule.h"
#include "interpose/vendor/backend.h"

namespace memguard {

// A clock that costs no call. Its rate is not known.
[[gnu::always_inline]] inline uint64_t cycles() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  uint64_t count = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#endif
}

class Marks {
 public:
  static constexpr std::chrono::microseconds kInterval{200};

  Marks(Schedule& schedule, Backend& backend) : schedule_(schedule), backend_(backend) {}

  // For the stream's next command. An opaque one must be told from what may take long before it, since only
  // the wait for the latter may be long too.
  [[gnu::always_inline]] static bool is_due(const StreamState& stream, bool launch, bool opaque) {
    if (!launch) return stream.next_mark_time == 0;
    return (opaque && (stream.has(StreamState::kMayBeStalled) ||
                       (stream.has(StreamState::kMarksBeforeOpaque) && stream.last_opaque != stream.tick))) ||
           cycles() >= stream.next_mark_time;
  }
  // Unless none is needed, or another call on the stream is under way.
  void place(StreamState& state, Stream stream);
  void context_ended(Handle context);

 private:
  // Each stream has a cache line of it.
  struct Page {
    uint32_t* words = nullptr;
    Address on_device = 0;  // 0 if the context cannot have marks
  };
  static constexpr size_t kLine = 64;
  static constexpr size_t kPageSize = kLine * kFollowedStreams;

  void place_held(StreamState& state, const Stream& stream);
  bool connect(StreamState& state, const Stream& stream);
  uint64_t interval_in_cycles(uint64_t now);

  Schedule& schedule_;
  Backend& backend_;
  const uint64_t first_cycles_ = cycles();
  const std::chrono::steady_clock::time_point first_time_ = std::chrono::steady_clock::now();
  Relaxed<uint64_t> interval_;  // once the rate is known well enough
  std::mutex mutex_;
  std::map<Handle, Page> pages_;  // by context
  std::vector<uint32_t*> spare_;  // never unmapped, since another thread may be reading
};

}  // namespace memguard
