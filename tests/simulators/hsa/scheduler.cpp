#include "tests/simulators/hsa/scheduler.h"

#include <hsa/hsa_ext_amd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <thread>

#include "tests/simulators/hsa/address_space.h"
#include "tests/simulators/hsa/settle.h"

namespace hsa_standin {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A program may poll for work that it never waits for.
constexpr auto kPatience = 20ms;
// A program that fails may leave a stream callback blocked, and must still end.
constexpr auto kLongestHandler = 10s;
constexpr auto kLateHandlerDelay = 30ms;

struct Handler {
  Condition condition;
  hsa_amd_signal_handler call;
  void* argument;
};

class Scheduler {
 public:
  // Never destroyed, since its threads may run until the process ends.
  static Scheduler& get() {
    static auto* scheduler = new Scheduler;
    return *scheduler;
  }

  void submit(Work work) {
    const std::lock_guard lock(mutex_);
    pending_.push_back({std::move(work), Clock::now() + kPatience});
    changed_.notify_all();
  }

  void add_handler(const Handler& handler) {
    const std::lock_guard lock(mutex_);
    handlers_.push_back(handler);
    changed_.notify_all();
  }

  void signal_changed() {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void wait(const Condition& condition, Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return bring_about(condition, pending_.end()); });
  }

  void settle() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kLongestHandler,
                      [&] { return !in_handler_ && next_handler() == handlers_.end(); });
  }

  // As in the real layer, the handler that is running ends, and no other starts.
  void shut_down() {
    std::unique_lock lock(mutex_);
    shut_down_ = true;
    changed_.wait_for(lock, kLongestHandler, [&] { return !in_handler_; });
  }

 private:
  struct Pending : Work {
    Clock::time_point due;
  };
  using Position = std::list<Pending>::iterator;

  // Two threads, because a handler may block for as long as the program's stream callback does.
  Scheduler() {
    std::thread([this] { run_overdue_work(); }).detach();
    std::thread([this] { call_handlers(); }).detach();
  }

  // Runs the work before `limit` that the condition needs, and no other.
  bool bring_about(const Condition& condition, Position limit) {
    while (!condition.holds()) {
      const auto producer = std::find_if(pending_.begin(), limit, [&](const Work& work) {
        return work.completion.handle == condition.signal.handle;
      });
      if (producer == limit || !run_queue_through(producer)) return false;
    }
    return true;
  }

  bool run_queue_through(Position last) {
    for (auto earlier = pending_.begin(); last->queue && earlier != last;) {
      const auto current = earlier++;
      if (current->queue == last->queue && !run(current)) return false;
    }
    return run(last);
  }

  bool run(Position work) {
    for (const Condition& condition : work->after) {
      if (!bring_about(condition, work)) return false;
    }
    if (work->run) {
      const auto lock = AddressSpace::lock();
      work->run();
    }
    if (work->completion.handle) --Signal::of(work->completion).value;
    pending_.erase(work);
    changed_.notify_all();
    return true;
  }

  [[noreturn]] void run_overdue_work() {
    for (;; std::this_thread::sleep_for(kPatience / 4)) {
      const std::lock_guard lock(mutex_);
      for (auto next = pending_.begin(); next != pending_.end() && next->due <= Clock::now();) {
        run_queue_through(next++);
      }
    }
  }

  // The runtime may be asleep until a handler wakes it, so a handler counts as a waiter.
  std::list<Handler>::iterator next_handler() {
    return std::find_if(handlers_.begin(), handlers_.end(), [&](const Handler& handler) {
      return bring_about(handler.condition, pending_.end());
    });
  }

  void call_handlers() {
    const bool late = std::getenv("HSA_STANDIN_LATE_HANDLERS") != nullptr;
    std::unique_lock lock(mutex_);
    while (!shut_down_) {
      const auto ready = next_handler();
      if (ready == handlers_.end()) {
        changed_.wait(lock);
        continue;
      }
      in_handler_ = true;
      lock.unlock();
      if (late) std::this_thread::sleep_for(kLateHandlerDelay);
      const bool again = ready->call(Signal::of(ready->condition.signal).value, ready->argument);
      lock.lock();
      if (!again) handlers_.erase(ready);
      in_handler_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Pending> pending_;
  std::list<Handler> handlers_;
  bool in_handler_ = false;
  bool shut_down_ = false;
};

}  // namespace

bool Condition::holds() const {
  const hsa_signal_value_t value = Signal::of(signal).value;
  switch (test) {
    case HSA_SIGNAL_CONDITION_EQ:
      return value == operand;
    case HSA_SIGNAL_CONDITION_NE:
      return value != operand;
    case HSA_SIGNAL_CONDITION_LT:
      return value < operand;
    default:
      return value >= operand;
  }
}

void submit(Work work) { Scheduler::get().submit(std::move(work)); }

}  // namespace hsa_standin

using namespace hsa_standin;

void hsa_standin_settle() { Scheduler::get().settle(); }

hsa_status_t hsa_shut_down() {
  Scheduler::get().shut_down();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, hsa_signal_t* out) {
  return answer(out, new Signal{.value = value});
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, uint64_t,
                                   hsa_signal_t* out) {
  return hsa_signal_create(value, 0, nullptr, out);
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return Signal::of(signal).value; }

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  Signal::of(signal).value = value;
}

void hsa_signal_store_relaxed(hsa_signal_t handle, hsa_signal_value_t value) {
  Signal& signal = Signal::of(handle);
  signal.value = value;
  if (signal.on_store) signal.on_store();
  Scheduler::get().signal_changed();
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_relaxed(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  Signal::of(signal).value += value;
  Scheduler::get().signal_changed();
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_add_relaxed(signal, -value);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t test,
                                             hsa_signal_value_t operand, uint64_t timeout_ns,
                                             hsa_wait_state_t) {
  const std::chrono::nanoseconds timeout(
      std::min<uint64_t>(timeout_ns, std::chrono::nanoseconds(24h).count()));
  Scheduler::get().wait({signal, test, operand}, Clock::now() + timeout);
  return Signal::of(signal).value;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t test,
                                          hsa_signal_value_t operand, hsa_amd_signal_handler call,
                                          void* argument) {
  Scheduler::get().add_handler({{signal, test, operand}, call, argument});
  return HSA_STATUS_SUCCESS;
}
