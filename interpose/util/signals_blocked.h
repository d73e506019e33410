#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>

namespace memguard {

// The kernel's form of a signal set.
using SignalMask = uint64_t;
constexpr SignalMask bit_of(int signal) { return SignalMask{1} << (signal - 1); }

// Blocks every signal while it lives, the C library's own too.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    const SignalMask all = ~SignalMask{0};
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &saved_, sizeof all);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { syscall(SYS_rt_sigprocmask, SIG_SETMASK, &saved_, nullptr, sizeof saved_); }

  // For a signal handler, whose return sets the mask anyway.
  void keep() { saved_ = ~SignalMask{0}; }

 private:
  SignalMask saved_ = 0;
};

}  // namespace memguard
