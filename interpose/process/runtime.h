// All that memguard keeps for a process. It is made at the first GPU call, and never destroyed: programs call
// the GPU from static destructors, and from threads that outlive main().
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "interpose/process/reporter.h"
#include "interpose/process/shortage_counts.h"
#include "interpose/util/errno_keeper.h"

namespace memguard {

struct Backend;

class Runtime {
 public:
  // Null until the first GPU call, and again in a forked child.
  static Runtime* current() { return current_.load(std::memory_order_acquire); }
  // In a forked child, the parent's. Any of its locks may be held for good.
  static Runtime* inherited();

  Runtime(Options chosen, Complaints complaints);

  // After trouble of its own, memguard only forwards.
  bool given_up() const { return given_up_.load(std::memory_order_relaxed); }
  void give_up(const std::exception& trouble) noexcept;

  CallCounts call_counts();
  // For a signal handler; nothing if a lock is taken.
  std::optional<CallCounts> try_call_counts();

  std::atomic<int> open_captures{0};  // streams need to be asked only while there are any

 private:
  std::atomic<bool> given_up_{false};

 public:
  const Options options;
  const ProcessInfo process;
  Log log;
  Table table;
  StackStore stacks;
  Reporter reporter;
  ShortageCounts shortages{log, table};
  std::atomic<DeviceMask> published_devices{0};
  std::atomic<Backend*> backend_of_memory{nullptr};  // the last that has made memory on a new device
  std::atomic<bool> summed_up{false};
  std::atomic<uint64_t> captures_ended{0};
  std::atomic<bool> auditing{false};  // CUPTI took the subscription

 private:
  friend class Lifetime;

  CallCounts add_up_calls() const;

  static std::atomic<Runtime*> current_;
  std::mutex threads_mutex_;
  std::vector<std::unique_ptr<ThreadState>> threads_;
  std::vector<ThreadState*> idle_threads_;  // of threads that have ended; they keep their counts
};

// For work that must run even after memguard has given up, such as sending stores that were accepted.
template <class Work>
void even_after_trouble(Runtime& runtime, const Work& work) {
  // A thread that is cancelled at one of our writes would leave locks held, or a copy half done.
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  try {
    work();
  } catch (const std::exception& trouble) {
    runtime.give_up(trouble);
  }
  pthread_setcancelstate(cancel_state, nullptr);
}

// Runs work of memguard's own so that the program sees no trace of it, not even if it fails.
template <class Work>
void shielded(Runtime& runtime, const Work& work) {
  if (runtime.given_up()) return;
  const ErrnoKeeper errno_keeper;
  even_after_trouble(runtime, work);
}

// Like shielded(), for the steps that every launch takes: it is cheaper, and leaves cancellation alone.
template <class Work>
[[gnu::always_inline]] inline void shielded_lightly(ThreadState& thread, const Work& work) {
  if (thread.runtime->given_up()) return;
  const int saved_errno = *thread.errno_place;
  try {
    work();
  } catch (const std::exception& trouble) {
    thread.runtime->give_up(trouble);
  }
  *thread.errno_place = saved_errno;
}

// StackStore::site(), shielded.
StackId site_of_call(ThreadState& thread, uint64_t hint);

// State of a higher layer's, made on first use as `T(runtime, more...)`. A forked child gets a new one.
template <class T>
class PerProcess {
 public:
  template <class... More>
  T& get(Runtime& runtime, More&... more) {
    Holder* seen = holder_.load(std::memory_order_acquire);
    if (seen != nullptr && seen->owner == &runtime) [[likely]] {
      return seen->value;
    }
    // Made outside any lock, since a constructor may need the loader's. The loser of a race is thrown away.
    auto made = std::make_unique<Holder>(runtime, more...);
    return holder_.compare_exchange_strong(seen, made.get()) ? made.release()->value : seen->value;
  }

 private:
  struct Holder {
    template <class... More>
    explicit Holder(Runtime& runtime, More&... more) : owner(&runtime), value(runtime, more...) {}
    Runtime* owner;
    T value;
  };
  std::atomic<Holder*> holder_{nullptr};
};

// Gives `T::of(runtime)` to a class of which a process has one.
template <class T>
struct OnePerProcess {
  static T& of(Runtime& runtime) {
    static constinit PerProcess<T> one;
    return one.get(runtime);
  }
};

}  // namespace memguard
