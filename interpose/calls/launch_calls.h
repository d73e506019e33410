// The handlers' part for calls that launch a kernel.
#pragma once

#include "interpose/calls/quick_work.h"

namespace memguard {

struct KernelLaunch {
  Handle kernel = 0;
  Handle stream = 0;
  Arguments arguments;
  KernelFacts (*describe)(Runtime&, const KernelLaunch&) = nullptr;
};

// False at the level `copies`, and in a call that memguard or a runtime makes from within another.
inline bool follows_launches() {
  const ThreadState* thread = t_thread != nullptr ? t_thread : attach_thread();
  return thread->follows_work && !thread->inside;
}

// Reads a launch's arguments, and takes it the quick way if it can.
class LaunchWork : private QuickWork {
 public:
  LaunchWork(ThreadState& thread, const Route& route, const KernelLaunch& launch);

  bool is_quick() const { return quick_; }
  Status end_quickly(Status status);
  Status run_slowly(Handle stream, FunctionRef<Status()> forward);

 private:
  bool read(const Arguments& arguments);
  std::span<const Word> words() const { return {thread_.words.data(), word_count_}; }

  const Kernel* kernel_ = nullptr;
  size_t word_count_ = 0;
  bool quick_ = false;
};

// Only where follows_launches().
template <class Forward>
[[gnu::always_inline]] inline Status guard_launch(const Route& route, const KernelLaunch& launch,
                                                  const Forward& forward) {
  const Scope scope;
  LaunchWork work(scope.thread(), route, launch);
  if (!work.is_quick()) [[unlikely]] {
    return work.run_slowly(launch.stream, Forward(forward));
  }
  return work.end_quickly(forward());
}

}  // namespace memguard
