#pragma once

#include "interpose/process/function_ref.h"

namespace memguard {

// Runs `work` on a stack of its own, since the caller's may be a small thread's or a fiber's, whose size
// nothing tells. Signals wait meanwhile, and no backtrace leads out of it. A std::exception comes through.
void on_ample_stack(FunctionRef<void()> work);

}  // namespace memguard
