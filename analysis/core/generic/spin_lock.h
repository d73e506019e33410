// For data that is held for nanoseconds, and nearly always by the same thread.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ctime>

namespace memguard {

// A value that any thread may read while its one writer changes it. It orders nothing.
template <class T>
class Relaxed {
 public:
  constexpr Relaxed(T value = {}) : value_(value) {}
  Relaxed(const Relaxed& other) : value_(other) {}
  Relaxed& operator=(const Relaxed& other) { return *this = static_cast<T>(other); }
  Relaxed& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }
  operator T() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<T> value_;
};

class SpinLock {
 public:
  void lock() {
    if (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }
  bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  // It sleeps, since a yield would not let a holder of lower priority run.
  [[gnu::cold, gnu::noinline]] void wait() {
    constexpr int kSpins = 1000;
    const int saved_errno = errno;
    for (int tries = 0;
         taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire);
         ++tries) {
      constexpr timespec kMoment{0, 1000};
      if (tries >= kSpins) syscall(SYS_nanosleep, &kMoment, nullptr);  // which is no cancellation point
    }
    errno = saved_errno;
  }

  std::atomic<bool> taken_{false};
};

}  // namespace memguard
