#include "interpose/heap/heap_blocks.h"

#include "interpose/heap/slots.h"

namespace memguard::heap {
namespace {

using Free = void (*)(void*);

constexpr Size kLargestSmall = 512;  // and not worth counting
constexpr Size kLargestMiddling = 32 * kKiB;

// Freed blocks, of which the oldest makes room. Threads may share one without a lock.
template <size_t kMostBlocks, Size kMostBytes>
class alignas(64) Quarantine {
 public:
  // False if it is too large.
  bool hold(Slot& slot, Filed block, const Callers& callers, Free free) {
    if (block.bytes.size() > kMostBytes) return false;
    block.flags |= kHeld;
    slot.write(block);
    const size_t place = next_.load(std::memory_order_relaxed);
    next_.store((place + 1) % kMostBlocks, std::memory_order_relaxed);
    freed_[place] = callers;
    count(block.bytes.size());
    release(held_[place].exchange(&slot), free);
    for (size_t i = 1; i < kMostBlocks && bytes_ > static_cast<int64_t>(kMostBytes); ++i) {
      if (std::atomic<Slot*>& old = held_[(place + i) % kMostBlocks]; old != nullptr)
        release(old.exchange(nullptr), free);
    }
    return true;
  }

  void find_callers(const Slot& slot, Callers& callers) const {
    for (size_t i = 0; i < kMostBlocks; ++i) {
      if (held_[i] == &slot) callers = freed_[i];
    }
  }

 private:
  void count(Size size, int64_t sign = 1) {
    if (size > kLargestSmall) bytes_ += sign * static_cast<int64_t>(size);
  }

  // It may have left already, by a second free.
  void release(Slot* slot, Free free) {
    for (std::optional<Filed> block;
         slot != nullptr && (block = slot->read()) && (block->flags & kHeld) != 0;) {
      if (!slot->clear(*block)) continue;
      count(block->bytes.size(), -1);
      return free(pointer_to(block->bytes.begin));
    }
  }

  std::atomic<size_t> next_{0};
  std::atomic<int64_t> bytes_{0};
  std::array<std::atomic<Slot*>, kMostBlocks> held_{};
  std::array<Callers, kMostBlocks> freed_{};
};

// Smaller blocks come and go by the million, and must stay with their thread. Those that a GPU call has named
// are not pushed out by a program's other frees.
struct ThreadsOwn {
  Quarantine<128, kMiB> small;
  Quarantine<128, kMiB> middling;
};
constinit std::array<ThreadsOwn, 64> g_threads;
constinit Quarantine<512, 64 * kMiB> g_large;
constinit Quarantine<4096, 256 * kMiB> g_named;
constinit std::atomic<Interface::Listener> g_listener{nullptr};

bool hold_back(Slot& slot, const Filed& block, const Callers& callers, Free free) {
  static constinit std::atomic<size_t> threads{0};
  static constinit thread_local ThreadsOwn* own __attribute__((tls_model("initial-exec"))) = nullptr;
  if ((block.flags & kFound) != 0) return g_named.hold(slot, block, callers, free);
  if (block.bytes.size() > kLargestMiddling) return g_large.hold(slot, block, callers, free);
  if (own == nullptr) own = &g_threads[threads++ % g_threads.size()];
  return (block.bytes.size() > kLargestSmall ? own->middling : own->small).hold(slot, block, callers, free);
}

std::optional<Filed> read(const Slot* slot) { return slot != nullptr ? slot->read() : std::nullopt; }

void file(const Filed& block) {
  if (Slot* slot = slot_for(block.bytes)) slot->write(block);
}

// Gives what it had.
std::optional<Filed> take_out(Slot* slot) {
  std::optional<Filed> block;
  while ((block = read(slot)) && !slot->clear(*block)) {
  }
  return block;
}

}  // namespace

void add(Range bytes, const Callers& callers) { file({bytes, 0, number_of(callers)}); }

std::optional<Block> remove(Address begin, Address caller) {
  const std::optional<Filed> block = take_out(slot_at(begin));
  if (!block) return std::nullopt;
  if ((block->flags & kListened) != 0) g_listener.load()(block->bytes, caller);
  return Block{block->bytes, (block->flags & kHeld) == 0, callers_of(block->made)};
}

void widen(Range bytes) {
  Slot* slot = slot_at(bytes.begin);
  const std::optional<Filed> seen = read(slot);
  if (!seen || (seen->flags & kHeld) != 0 || seen->bytes == bytes) return;
  if (const std::optional<Filed> old = take_out(slot)) file({bytes, old->flags, old->made});
}

void retire(void* pointer, const Callers& callers, Free free) {
  Slot* slot = slot_at(address_of(pointer));
  const std::optional<Filed> block = read(slot);
  if (block && (block->flags & (kHeld | kListened)) == 0 && hold_back(*slot, *block, callers, free)) return;
  const std::optional<Block> removed = block ? remove(address_of(pointer), callers[0]) : std::nullopt;
  // The allocator gets both of two frees, and answers as it would have.
  if (removed && !removed->live) free(pointer);
  free(pointer);
}

bool find(Address address, Block& block) {
  Slot* slot = slot_holding(address);
  const std::optional<Filed> filed = read(slot);
  if (!filed || !filed->holds(address)) return false;
  block = {filed->bytes, (filed->flags & kHeld) == 0, callers_of(filed->made)};
  if (block.live) {
    if ((filed->flags & kFound) == 0) slot->add_flag(*filed, kFound);
    return true;
  }
  for (const ThreadsOwn& each : g_threads) {
    each.small.find_callers(*slot, block.freed);
    each.middling.find_callers(*slot, block.freed);
  }
  g_large.find_callers(*slot, block.freed);
  g_named.find_callers(*slot, block.freed);
  return true;
}

void listen(Address address, Interface::Listener listener) {
  g_listener = listener;
  Slot* slot = slot_at(address);
  for (std::optional<Filed> block; (block = read(slot)) && (block->flags & (kListened | kHeld)) == 0;)
    slot->add_flag(*block, kListened);
}

}  // namespace memguard::heap
