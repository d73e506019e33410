// Takes the calling thread's return addresses. It needs no frame pointers.
#pragma once

#include <span>
#include <vector>

#include "analysis/core/address.h"

namespace memguard {

// The calling thread's stack; empty if it cannot be told.
Range own_stack();

// A stack word that decided an unwinding.
struct Mark {
  Address word;
  Address value;
};
// All of them, in order. Empty if the unwinding left the thread's own stack, since they may be gone next
// time.
using Trail = std::vector<Mark>;

[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] inline Address stack_word(Address word) {
  return *static_cast<const Address*>(pointer_to(word));
}

// Fills `frames` with the callers of the function whose frame address is `start`, innermost first, and
// returns how many there are. Leading frames within `skipped` are left out. Outside `stack`, as on a fiber,
// it asks the kernel before it reads a page. Call notice_unloads() first.
size_t unwind(const void* start, std::span<Address> frames, Range stack, Range skipped, Trail& trail);

// The same from here, for a caller that keeps no trail.
size_t unwind(std::span<Address> frames, Range stack, Range skipped);

// Forgets what is known of code addresses if a module was unloaded. Returns how many have been.
uint64_t notice_unloads();

}  // namespace memguard
