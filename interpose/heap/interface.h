// What libmemguard-heap.so offers to libmemguard.so. Each works without the other.
#pragma once

#include <array>

#include "analysis/core/address.h"

// A change to anything here needs a new number.
#define MEMGUARD_HEAP_INTERFACE "memguard_heap_1"

namespace memguard::heap {

// Return addresses, innermost first, up to a 0. They come from frame pointers, so each after the first is
// true only if the function before it keeps one.
using Callers = std::array<Address, 11>;

struct Block {
  Range bytes;
  bool live = true;
  Callers made{};
  Callers freed{};
};

struct Interface {
  // False beside a sanitizer, or if the program has a malloc of its own.
  bool (*is_recording)();
  // The block that holds `address`, live or held back. Once found, it is held back for longer.
  bool (*find)(Address address, Block& block);
  // Has `listener` called as the live block at `address` is freed, which is then not held back. A process has
  // one listener.
  using Listener = void (*)(Range bytes, Address caller);
  void (*listen)(Address address, Listener listener);
};

}  // namespace memguard::heap
