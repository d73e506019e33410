#include "interpose/heap/slots.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

#include "interpose/util/errno_keeper.h"

namespace memguard::heap {
namespace {

// A grid is known by the logarithm of its cells' size.
constexpr unsigned kFinestGrid = std::countr_zero(kFinestCell);
constexpr unsigned kCoarsestGrid = 40;
constexpr unsigned kGridStep = 4;
constexpr size_t kTries = 8;  // places of a hash table

constexpr uint64_t mixed(uint64_t value) { return value * 0x9e3779b97f4a7c15; }

// A stretch of one grid. Only the pages that are used take memory.
struct Leaf {
  static constexpr size_t kSlots = 1 << 16;
  uint64_t key;
  alignas(64) std::array<Slot, kSlots> slots;
};
constexpr unsigned kLeafBits = 17;
constinit std::array<std::atomic<Leaf*>, (1 << kLeafBits) + kTries> g_leaves{};

constexpr size_t kLists = size_t{1} << Slot::kMadeBits;
constinit std::array<std::atomic<uint64_t>, kLists> g_digests{};
constinit std::array<Callers, kLists> g_lists{};

// Others stand in front of mmap, and may allocate there.
[[gnu::noinline]] void make_leaf(std::atomic<Leaf*>& place, uint64_t key) {
  const ErrnoKeeper errno_keeper;
  const long pages = syscall(SYS_mmap, nullptr, sizeof(Leaf), long{PROT_READ | PROT_WRITE},
                             long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE}, -1L, 0L);
  if (pages != -1) {
    syscall(SYS_madvise, pages, sizeof(Leaf), long{MADV_NOHUGEPAGE});
    auto* leaf = static_cast<Leaf*>(pointer_to(pages));
    leaf->key = key;
    if (Leaf* none = nullptr; !place.compare_exchange_strong(none, leaf))
      syscall(SYS_munmap, pages, sizeof(Leaf));
  }
}

[[gnu::always_inline]] inline Slot* slot_of(unsigned grid, Address address, bool may_make) {
  const uint64_t cell = address >> grid;
  const uint64_t key = cell / Leaf::kSlots << 6 | grid;
  for (size_t i = mixed(key) >> (64 - kLeafBits), end = i + kTries; i != end; ++i) {
    if (may_make && g_leaves[i].load(std::memory_order_relaxed) == nullptr) make_leaf(g_leaves[i], key);
    Leaf* leaf = g_leaves[i].load(std::memory_order_acquire);
    if (leaf == nullptr) break;
    if (leaf->key == key) return &leaf->slots[cell % Leaf::kSlots];
  }
  return nullptr;
}

}  // namespace

Slot* slot_for(Range bytes) {
  const auto bits = static_cast<unsigned>(std::bit_width(std::max(bytes.size(), kFinestCell + 1) - 1));
  const unsigned grid = (bits - 1) / kGridStep * kGridStep;
  return bytes.begin % kFinestCell == 0 && grid <= kCoarsestGrid ? slot_of(grid, bytes.begin, true) : nullptr;
}

Slot* slot_at(Address begin) {
  for (unsigned grid = kFinestGrid; grid <= kCoarsestGrid; grid += kGridStep) {
    if (Slot* slot = slot_of(grid, begin, false); slot != nullptr && slot->begins_at(begin)) return slot;
  }
  return nullptr;
}

Slot* slot_holding(Address address) {
  Slot* found = nullptr;
  for (unsigned grid = kFinestGrid; grid <= kCoarsestGrid; grid += kGridStep) {
    for (Size back = 0; back <= 1 << kGridStep; ++back) {
      Slot* slot = slot_of(grid, address - (back << grid), false);
      const std::optional<Filed> block = slot != nullptr ? slot->read() : std::nullopt;
      if (!block || !block->holds(address)) continue;
      if (found != nullptr) return nullptr;
      found = slot;
    }
  }
  return found;
}

uint32_t number_of(const Callers& callers) {
  uint64_t digest = 0;
  for (size_t i = 0; i < callers.size() && callers[i] != 0; ++i)
    digest = mixed(std::rotl(digest, 23) ^ callers[i]);
  digest |= 1;
  for (size_t i = std::max<size_t>(digest >> (64 - Slot::kMadeBits), 1), end = std::min(i + kTries, kLists);
       i != end; ++i) {
    uint64_t holder = g_digests[i].load(std::memory_order_relaxed);
    if (holder == 0 && g_digests[i].compare_exchange_strong(holder, digest)) g_lists[i] = callers;
    if (holder == 0 || holder == digest) return static_cast<uint32_t>(i);
  }
  return 0;
}

Callers callers_of(uint32_t number) { return g_lists[number]; }

}  // namespace memguard::heap
