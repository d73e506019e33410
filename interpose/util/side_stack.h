#pragma once

#include "analysis/core/generic/function_ref.h"

namespace memguard {

// Runs `work` on a large stack, with all signals blocked and errno kept. A signal
// handler may be on a stack of a few kilobytes, and a driver call needs far more. Does nothing if there is no
// memory for one.
void on_side_stack(FunctionRef<void()> work);

}  // namespace memguard
