// Hands a cuBLAS call to the engine, and forwards it unless that refuses.
#pragma once

#include "interpose/frontends/cublas/calls.h"
#include "interpose/frontends/cublas/routing.h"
#include "interpose/util/function_ref.h"

namespace memguard::cublas {

// Call outside any Scope: `forward` makes driver calls, which their own wrappers must see.
Status guard(const Arrival& arrival, const Routine& routine, FunctionRef<Status()> forward);
Status guard(const Arrival& arrival, const Move& move, FunctionRef<Status()> forward);

}  // namespace memguard::cublas
