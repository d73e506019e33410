// The blocks of the host heap. Nothing is kept in or beside them, so the allocator sees the program's own
// pointers and sizes. All here runs inside malloc, from before any constructor on, and never allocates or
// takes a lock.
#pragma once

#include <optional>

#include "interpose/heap/interface.h"

namespace memguard::heap {

void add(Range bytes, const Callers& callers);
// For a block that the allocator is about to move or free. Gives what was known of it.
std::optional<Block> remove(Address begin, Address caller);
// The program has asked how many bytes it may use.
void widen(Range bytes);
// Gives the block to `free`: at once, or when it has been held back for long enough.
void retire(void* block, const Callers& callers, void (*free)(void*));

bool find(Address address, Block& block);
void listen(Address address, Interface::Listener listener);

}  // namespace memguard::heap
