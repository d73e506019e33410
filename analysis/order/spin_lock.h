// For a lock that is held for nanoseconds, and nearly always by the same thread.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

namespace memguard {

class SpinLock {
 public:
  void lock() {
    if (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  // It sleeps, since a yield would not let a holder of lower priority run.
  [[gnu::noinline]] void wait() {
    constexpr int kSpins = 1000;
    for (int tries = 0;
         taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire);
         ++tries) {
      constexpr timespec kMoment{0, 1000};
      if (tries >= kSpins) syscall(SYS_nanosleep, &kMoment, nullptr);  // which is no cancellation point
    }
  }

  std::atomic<bool> taken_{false};
};

}  // namespace memguard
