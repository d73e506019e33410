// A block is filed under the cell in which it begins, in the finest grid whose cells are as large as it is.
// So a cell has at most 4 blocks, and the one that holds an address is in one of two cells of some grid.
#include "interpose/heap/heap_blocks.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <utility>

#include "analysis/core/generic/spin_lock.h"

namespace memguard::heap {
namespace {

constexpr unsigned kFinestGrid = 5;  // as the logarithm of a cell's size
constexpr unsigned kCoarsestGrid = 45;
constexpr unsigned kGridStep = 2;  // so the grids are the odd numbers
constexpr size_t kBuckets = size_t{1} << 22;

struct Held {
  Range bytes;
  Callers freed{};
};

struct Node {
  Node* next = nullptr;
  Range bytes;
  const Held* held = nullptr;
  Interface::Listener listener = nullptr;
  bool found = false;
  Callers made{};
};

struct alignas(64) Stripe {
  SpinLock mutex;
  Node* spare = nullptr;
  Range unused;
};

// Freed blocks, oldest first.
struct Quarantine {
  Size most_bytes;
  size_t most_blocks;  // a power of two
  SpinLock mutex;
  Size bytes = 0;
  uint64_t first = 0;
  uint64_t end = 0;
};
using Ring = std::array<Held, 4096>;

constinit std::array<Node*, kBuckets> g_buckets{};
constinit std::array<Stripe, 32> g_stripes;
// Small blocks come and go by the million, and must stay in the processor's caches. Those that a GPU call has
// named are not pushed out by a program's other frees.
enum : size_t { kSmall, kLarge, kNamed };
constexpr Size kLargestSmall = 512;
constinit std::array<Quarantine, 3> g_quarantines = {{{kMiB, 128}, {64 * kMiB, 512}, {256 * kMiB, 4096}}};
constinit std::array<Ring, 3> g_rings;
// It has all the locks, and other fork handlers may allocate meanwhile.
constinit thread_local bool t_forking __attribute__((tls_model("initial-exec"))) = false;

class Locked {
 public:
  explicit Locked(SpinLock& mutex) : mutex_(t_forking ? nullptr : &mutex) {
    if (mutex_ != nullptr) mutex_->lock();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() {
    if (mutex_ != nullptr) mutex_->unlock();
  }

 private:
  SpinLock* mutex_;
};

unsigned grid_for(Size size) {
  const auto bits = static_cast<unsigned>(std::bit_width(std::max<Size>(size, 1) - 1));
  return std::clamp(bits | 1, kFinestGrid, kCoarsestGrid);
}

// Neighbours have neighbouring buckets.
size_t bucket_of(unsigned grid, Address address) {
  return ((address >> grid) + grid * (kBuckets / 47)) % kBuckets;
}

// It needs no lock, since a block that is being filed just now is not one that the caller has.
bool is_empty(unsigned grid, Address address) {
  return __atomic_load_n(&g_buckets[bucket_of(grid, address)], __ATOMIC_RELAXED) == nullptr;
}

// The blocks of one cell and of those that share its bucket, locked.
class Cell {
 public:
  Cell(unsigned grid, Address address)
      : index_(bucket_of(grid, address)),
        stripe_(g_stripes[index_ / 8 % g_stripes.size()]),
        locked_(stripe_.mutex) {}

  Node* first() const { return g_buckets[index_]; }
  Node* at(Address begin) const { return *link_to(begin); }

  // Null if there is no memory for it, and the block then stays unknown.
  Node* add(Address begin) {
    if (Node* stale = at(begin)) return stale;
    Node* node = stripe_.spare != nullptr ? std::exchange(stripe_.spare, stripe_.spare->next) : new_node();
    if (node != nullptr) node->next = std::exchange(g_buckets[index_], node);
    return node;
  }
  void remove(Node& node) {
    *link_to(node.bytes.begin) = node.next;
    node.next = std::exchange(stripe_.spare, &node);
  }

 private:
  Node** link_to(Address begin) const {
    Node** link = &g_buckets[index_];
    while (*link != nullptr && (*link)->bytes.begin != begin) link = &(*link)->next;
    return link;
  }

  // Others stand in front of mmap, and may allocate there.
  Node* new_node() {
    constexpr Size kChunk = 256 * kKiB;
    if (stripe_.unused.size() < sizeof(Node)) {
      const int saved_errno = errno;
      const long chunk = syscall(SYS_mmap, nullptr, kChunk, long{PROT_READ | PROT_WRITE},
                                 long{MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
      errno = saved_errno;
      if (chunk == -1) return nullptr;
      stripe_.unused = Range::of(chunk, kChunk);
    }
    stripe_.unused.end -= sizeof(Node);
    return static_cast<Node*>(pointer_to(stripe_.unused.end));
  }

  size_t index_;
  Stripe& stripe_;
  Locked locked_;
};

// False if no block begins there.
template <class Visit>
bool with_block(Address begin, const Visit& visit) {
  for (unsigned grid = kFinestGrid; grid <= kCoarsestGrid; grid += kGridStep) {
    if (is_empty(grid, begin)) continue;
    Cell cell(grid, begin);
    if (Node* node = cell.at(begin)) {
      visit(cell, *node);
      return true;
    }
  }
  return false;
}

Block block_of(const Node& node) {
  return {node.bytes, node.held == nullptr, node.made, node.held != nullptr ? node.held->freed : Callers{}};
}

// False if it has left already, by a second free.
bool remove_held(Range bytes, const Held* place) {
  Cell cell(grid_for(bytes.size()), bytes.begin);
  Node* node = cell.at(bytes.begin);
  if (node == nullptr || node->held != place) return false;
  cell.remove(*node);
  return true;
}

void hold_back(size_t which, Range bytes, const Callers& callers, void (*free)(void*)) {
  Quarantine& quarantine = g_quarantines[which];
  Ring& ring = g_rings[which];
  for (bool held = false; !held;) {
    Address oldest = 0;
    {
      const Locked locked(quarantine.mutex);
      const auto has_room = [&] {
        return quarantine.end - quarantine.first < quarantine.most_blocks &&
               quarantine.bytes + bytes.size() <= quarantine.most_bytes;
      };
      if (!has_room()) {
        const Held& place = ring[quarantine.first++ & (quarantine.most_blocks - 1)];
        quarantine.bytes -= place.bytes.size();
        if (remove_held(place.bytes, &place)) oldest = place.bytes.begin;
      }
      held = has_room();
      if (held) {
        Held& place = ring[quarantine.end++ & (quarantine.most_blocks - 1)];
        place = {bytes, callers};
        quarantine.bytes += bytes.size();
        const Cell cell(grid_for(bytes.size()), bytes.begin);
        if (Node* node = cell.at(bytes.begin)) node->held = &place;
      }
    }
    if (oldest != 0) free(pointer_to(oldest));
  }
}

void unlock_all() {
  t_forking = false;
  for (Stripe& stripe : g_stripes) stripe.mutex.unlock();
  for (Quarantine& quarantine : g_quarantines) quarantine.mutex.unlock();
}

void lock_all() {
  for (Quarantine& quarantine : g_quarantines) quarantine.mutex.lock();
  for (Stripe& stripe : g_stripes) stripe.mutex.lock();
  t_forking = true;
}

}  // namespace

void survive_forks() { pthread_atfork(lock_all, unlock_all, unlock_all); }

void add(Range bytes, const Callers& callers) {
  Cell cell(grid_for(bytes.size()), bytes.begin);
  if (Node* node = cell.add(bytes.begin)) *node = {.next = node->next, .bytes = bytes, .made = callers};
}

std::optional<Block> remove(Address begin, Address caller) {
  std::optional<Block> block;
  Interface::Listener listener = nullptr;
  with_block(begin, [&](Cell& cell, Node& node) {
    block = block_of(node);
    listener = node.listener;
    cell.remove(node);
  });
  if (listener != nullptr && block) listener(block->bytes, caller);
  return block;
}

void widen(Range bytes) {
  std::optional<Node> old;
  with_block(bytes.begin, [&](Cell& cell, Node& node) {
    if (node.held != nullptr || node.bytes == bytes) return;
    old = node;
    cell.remove(node);
  });
  if (!old) return;
  Cell cell(grid_for(bytes.size()), bytes.begin);
  if (Node* node = cell.add(bytes.begin))
    *node = {node->next, bytes, nullptr, old->listener, old->found, old->made};
}

void retire(void* block, const Callers& callers, void (*free)(void*)) {
  Range bytes;
  size_t which = 0;
  bool may_hold = false;
  const bool known = with_block(address_of(block), [&](Cell&, Node& node) {
    bytes = node.bytes;
    which = node.found ? kNamed : bytes.size() > kLargestSmall ? kLarge : kSmall;
    may_hold =
        node.held == nullptr && node.listener == nullptr && bytes.size() <= g_quarantines[which].most_bytes;
  });
  if (may_hold) return hold_back(which, bytes, callers, free);
  const std::optional<Block> removed = known ? remove(address_of(block), callers[0]) : std::nullopt;
  // The allocator gets both of two frees, and answers as it would have.
  if (removed && !removed->live) free(block);
  free(block);
}

// Two blocks hold it only if one was freed by a call that is not wrapped, and then neither is believed.
bool find(Address address, Block& block) {
  int count = 0;
  for (unsigned grid = kFinestGrid; grid <= kCoarsestGrid; grid += kGridStep) {
    for (const Address in_cell : {address, address - (Size{1} << grid)}) {
      if (is_empty(grid, in_cell)) continue;
      const Cell cell(grid, in_cell);
      for (Node* node = cell.first(); node != nullptr; node = node->next) {
        if (grid_for(node->bytes.size()) != grid ||
            !(node->bytes.contains(address) || node->bytes.begin == address))
          continue;
        node->found = true;
        block = block_of(*node);
        ++count;
      }
    }
  }
  return count == 1;
}

void listen(Address address, Interface::Listener listener) {
  with_block(address, [&](Cell&, Node& node) { node.listener = listener; });
}

}  // namespace memguard::heap
