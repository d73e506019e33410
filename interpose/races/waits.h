// Asks whether a lane's work is done, and waits for it on the host. It adds no order on the GPU, and spoils
// no capture.
#pragma once

#include <chrono>

#include "analysis/order/schedule.h"
#include "interpose/process/thread_state.h"
#include "interpose/vendor/backend.h"

namespace memguard {

class Waits {
 public:
  static constexpr std::chrono::seconds kLongest{3};

  Waits(Schedule& schedule, Backend& backend) : schedule_(schedule), backend_(backend) {}

  // False too if it cannot be told.
  bool is_busy(ThreadState& thread, size_t lane, Tick tick);
  // Whether an earlier question has found it done.
  bool is_over(size_t lane, Tick tick) const { return !schedule_.is_pending(lane, tick); }
  // False if it had to be given up. The time goes into the thread's count.
  bool wait(ThreadState& thread, size_t lane, Tick tick);

  // Hold this through a call after which a stream must not be asked: one that ends it, or may begin its
  // capture.
  std::unique_lock<std::mutex> hold_questions() { return std::unique_lock(mutex_); }
  // With that lock, before the stream is destroyed: leaves an event by which its last work can still be asked
  // for.
  void stream_ending(ThreadState& thread, size_t lane, const StreamName& stream);
  void context_ended(Handle context);

 private:
  enum class Answer : uint8_t { done, busy, cannot_tell };
  // An event of memguard's own, and the work that it is after.
  struct Marker {
    Handle event = 0;
    Handle context = 0;
    Schedule::Moment after;
  };

  Answer ask(ThreadState& thread, size_t lane, Tick tick, bool mark);
  bool visit(ThreadState& thread, const StreamName& name,
             FunctionRef<void(const Stream&, Handle context)> work);
  void place_marker(size_t lane, const Stream& stream, Handle context);

  Schedule& schedule_;
  Backend& backend_;
  std::mutex mutex_;
  std::unordered_map<size_t, Marker> markers_;  // by lane
};

}  // namespace memguard
