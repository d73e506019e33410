// Takes the calling thread's return addresses. It needs no frame pointers.
#pragma once

#include <span>

#include "analysis/address.h"

namespace memguard {

// The calling thread's stack; empty if it cannot be told.
Range own_stack();

// Fills `frames`, innermost first, and returns how many there are. Leading frames within `skipped` are left
// out. It reads only within `stack`; on any other stack it falls back to the compiler's much slower unwinder.
size_t unwind(std::span<Address> frames, Range stack, Range skipped);

// Call after a module was unloaded, since other code may take its addresses.
void forget_frame_rules();

}  // namespace memguard
