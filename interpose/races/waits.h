// Asks whether a command is done, and waits for it on the host. It queues nothing, makes no call that can
// block, and spoils no capture.
#pragma once

#include <chrono>

#include "analysis/order/schedule.h"
#include "interpose/process/thread_state.h"
#include "interpose/vendor/backend.h"

namespace memguard {

class Waits {
 public:
  using Time = std::chrono::steady_clock::time_point;
  // For work that ends by itself, in all; and for an opaque kernel, since its stream last moved.
  static constexpr std::chrono::seconds kLongest{3};
  static constexpr std::chrono::milliseconds kLongestForOpaque{100};

  Waits(Schedule& schedule, Backend& backend) : schedule_(schedule), backend_(backend) {}

  enum class Answer : uint8_t { done, busy, cannot_tell };
  Answer ask(ThreadState& thread, StreamId stream, Tick tick);
  // `busy` if the work has outlasted the wait, and `cannot_tell` if it may be waiting for this thread. The
  // time goes into the thread's count. `start` is when the call was first held.
  Answer wait(ThreadState& thread, StreamId stream, Tick tick, Time start = std::chrono::steady_clock::now());

  // How long a kind of drain may take, and the work that it was last given up for.
  struct Patience {
    std::chrono::milliseconds limit;
    Relaxed<StreamId> stream;
    Relaxed<Tick> tick;
  };
  // Whether all of the context's streams fall idle. It does not wait again for work that it has given up on.
  // The program has not waited, so its races stay races.
  bool drain(ThreadState& thread, Handle context, Patience& patience);

  // Hold this through a call after which a stream must not be asked: one that ends it, or may begin its
  // capture.
  std::unique_lock<std::mutex> hold_questions() { return std::unique_lock(mutex_); }
  // With that lock, before the stream is destroyed: leaves an event by which its last work can still be asked
  // for.
  void stream_ending(ThreadState& thread, StreamState& state, Handle stream);
  void context_ended(Handle context);

 private:
  // An event of memguard's own at the end of a destroyed stream.
  struct Ending {
    Handle event = 0;
    Handle context = 0;
    Tick tick = 0;
  };

  // `newest` gets the last command that an answer of `done` is for.
  std::optional<Answer> try_to_ask(ThreadState& thread, StreamState& stream, Tick tick, Tick& newest);
  void visit(ThreadState& thread, const StreamName& name,
             FunctionRef<void(const Stream&, Handle context)> work);

  Schedule& schedule_;
  Backend& backend_;
  std::mutex mutex_;
  std::array<Ending, kFollowedStreams> endings_;
};

}  // namespace memguard
