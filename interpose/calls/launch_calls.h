// The handlers' part for calls that launch a kernel.
#pragma once

#include "interpose/calls/submission.h"

namespace memguard {

// False at the level `copies`, and in a call that memguard or a runtime makes from within another.
[[gnu::always_inline]] inline bool follows_launches() {
  const ThreadState* thread = t_thread != nullptr ? t_thread : attach_thread();
  return thread->follows_work && !thread->inside;
}

struct KernelLaunch {
  Handle kernel = 0;
  Handle stream = 0;
  LaunchValues values;
  bool programmatic = false;  // it may start before the launch ahead of it has ended
  KernelFacts (*describe)(Runtime&, const KernelLaunch&) = nullptr;
};

// Only where follows_launches(). All the ways to launch share this, so that it stays in the caches.
[[gnu::noinline]] inline void describe_launch(ThreadState& thread, Submission& work,
                                              const KernelLaunch& launch) {
  thread.table->note_launch();
  if (launch.kernel == 0) return;
  if (launch.programmatic) work.forbid_mark();
  const auto describe = [&] { return launch.describe(*thread.runtime, launch); };
  work.add_launch(work.ordering().kernels.find(thread, launch.kernel, true, describe), launch.values);
}

template <class Forward>
[[gnu::always_inline]] inline Status guard_launch(const Route& route, const KernelLaunch& launch,
                                                  const Forward& forward) {
  const Scope scope;
  Submission work(scope.thread(), route);
  return work.run(
      {launch.stream, false, route.per_thread}, [&] { describe_launch(scope.thread(), work, launch); },
      forward);
}

}  // namespace memguard
