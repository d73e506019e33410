// The handlers' part for calls that launch a kernel.
#pragma once

#include "interpose/engine/kernels.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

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

// Only where follows_launches().
Status guard_launch(const Route& route, const KernelLaunch& launch, FunctionRef<Status()> forward);

}  // namespace memguard
