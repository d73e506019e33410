// Where the heap's blocks are filed. A block has the slot of the cell in which it begins, in the coarsest
// grid whose cells are smaller than it is, so no two have the same. Only the thread that makes or frees a
// block writes its slot, which therefore needs no lock.
#pragma once

#include <atomic>
#include <optional>

#include "interpose/heap/interface.h"

namespace memguard::heap {

// Blocks begin at multiples of this, or are not filed. That leaves free the low bits of an address, for its
// flags.
constexpr Size kFinestCell = 16;
enum Flag : uint64_t {
  kHeld = 1,  // it is freed, but held back
  kFound = 1 << 1,
  kListened = 1 << 2,
};

struct Filed {
  Range bytes;
  uint64_t flags = 0;
  uint32_t made = 0;  // the number of its callers

  // An empty block holds its own start.
  bool holds(Address address) const { return bytes.contains(address) || bytes.begin == address; }
};

class Slot {
 public:
  // Nothing while it is free, or changing.
  std::optional<Filed> read() const {
    const uint64_t head = head_.load(std::memory_order_acquire);
    const uint64_t tail = tail_.load(std::memory_order_acquire);
    if (head == 0 || (head_.load(std::memory_order_relaxed) ^ head) >= kFinestCell) return std::nullopt;
    return Filed{Range::of(head & -kFinestCell, tail >> kMadeBits), head % kFinestCell,
                 static_cast<uint32_t>(tail % (1 << kMadeBits))};
  }
  bool begins_at(Address address) const {
    return (head_.load(std::memory_order_relaxed) & -kFinestCell) == address;
  }
  void write(const Filed& block) {
    tail_.store(block.bytes.size() << kMadeBits | block.made, std::memory_order_release);
    head_.store(block.bytes.begin | block.flags, std::memory_order_release);
  }
  // These two are for any thread, and do nothing unless it is still as it was `seen`.
  void add_flag(const Filed& seen, Flag flag) { change(seen, seen.bytes.begin | seen.flags | flag); }
  bool clear(const Filed& seen) { return change(seen, 0); }

  static constexpr unsigned kMadeBits = 18;

 private:
  bool change(const Filed& seen, uint64_t head) {
    uint64_t expected = seen.bytes.begin | seen.flags;
    return head_.compare_exchange_strong(expected, head);
  }

  std::atomic<uint64_t> head_;
  std::atomic<uint64_t> tail_;
};

// Null if there is no room, and the block then stays unknown.
Slot* slot_for(Range bytes);
Slot* slot_at(Address begin);
// Null unless exactly one block holds it. Two do only if one was freed by a call that is not wrapped.
Slot* slot_holding(Address address);

// Each distinct list is kept once. Past the limit, new ones are empty.
uint32_t number_of(const Callers& callers);
Callers callers_of(uint32_t number);

}  // namespace memguard::heap
