// Takes the calling thread's return addresses. It needs no frame pointers.
#pragma once

#include <array>
#include <span>

#include "analysis/address.h"

namespace memguard {

// The calling thread's stack; empty if it cannot be told.
Range own_stack();

// Every stack word that decided an unwinding. From the same stack pointer, the same words mean the same
// stack, and checking them is several times quicker than unwinding again.
class Trail {
 public:
  [[gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool leads_from(const void* start) const {
    if (start != start_) return false;
    for (const Mark& mark : std::span(marks_).first(count_)) {
      if (*mark.word != mark.value) return false;
    }
    return true;
  }

  void restart(const void* start) {
    start_ = start;
    count_ = 0;
  }
  void abandon() { restart(nullptr); }
  void mark(const Address* word, Address value) {
    count_ < marks_.size() ? void(marks_[count_++] = {word, value}) : abandon();
  }

 private:
  struct Mark {
    const Address* word;
    Address value;
  };
  const void* start_ = nullptr;
  size_t count_ = 0;
  std::array<Mark, 47> marks_{};
};

// Fills `frames` with the callers of the function whose frame address is `start`, innermost first, and
// returns how many there are. Leading frames within `skipped` are left out. It reads only within `stack`; on
// any other stack it falls back to the compiler's much slower unwinder, and leaves no trail.
size_t unwind(const void* start, std::span<Address> frames, Range stack, Range skipped, Trail& trail);

// The same from here, for a caller that keeps no trail.
size_t unwind(std::span<Address> frames, Range stack, Range skipped);

// Call after a module was unloaded, since other code may take its addresses.
void forget_frame_rules();

}  // namespace memguard
