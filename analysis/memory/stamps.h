// One cache line for each block or allocation that work has named: all that a call needs to know of it.
#pragma once

#include <bit>
#include <deque>
#include <memory>
#include <vector>

#include "analysis/core/generic/spin_lock.h"
#include "analysis/memory/shared/layout.h"

namespace memguard {

// One bit for each stream that is being followed.
using StreamSet = uint64_t;

// Any thread may read one. Only `users`, `writers` and `is_unused` change without the table's lock.
struct alignas(64) Stamp {
  // The low byte of device memory's flags is also the traits of an access to it.
  enum : uint16_t {
    kBlock = 1,
    kTensor = 1 << 1,
    kHost = 1 << 2,     // pinned or registered
    kManaged = 1 << 3,  // or any other that both the CPU and a device may use
    kPinned = 1 << 7,
    kLive = 1 << 8,
    kPool = 1 << 9,         // it stands for the bytes that are in no live block
    kAccessible = 1 << 10,  // a copy or a kernel may surely use all of it
    kReplayed = 1 << 11,    // a graph uses these bytes, whatever the allocator says by then
    kDisputed = 1 << 12,    // several live blocks begin here
    kInGraph = 1 << 13,     // a graph was captured with this block
    kDoubted = 1 << 14,     // either it or an empty block at its address has ended
  };

  Range range() const { return {begin, end}; }
  bool has(uint16_t any_flag) const { return (flags & any_flag) != 0; }
  bool holds(Address address) const {
    return (flags & (kLive | kPool)) == kLive && address >= begin && address < end;
  }

  // Whether it is live device memory, on which no other stream may have work.
  [[gnu::always_inline]] bool is_only_for(StreamSet stream) const {
    return users.load(std::memory_order_relaxed) == stream &&
           (flags & (kLive | kPool | kHost | kManaged)) == kLive;
  }
  StreamSet rivals_of(bool writes) const {
    return (writes ? users : writers).load(std::memory_order_relaxed);
  }
  // A device block's only user counts as a writer, so that its next command need not ask.
  void join(StreamSet stream, bool writes) const {
    if ((users.load(std::memory_order_relaxed) & stream) != stream) users |= stream;
    writes = writes || (users.load(std::memory_order_relaxed) == stream && !has(kHost));
    if (writes && (writers.load(std::memory_order_relaxed) & stream) != stream) writers |= stream;
  }
  void part(StreamSet streams, bool as_readers_too) const {
    if ((writers.load(std::memory_order_relaxed) & streams) != 0) writers &= ~streams;
    if (as_readers_too && (users.load(std::memory_order_relaxed) & streams) != 0) users &= ~streams;
    if (const StreamSet left = users.load(std::memory_order_relaxed); std::has_single_bit(left))
      join(left, false);
  }

  Relaxed<Address> begin;
  Relaxed<Address> end;
  // The streams that may have pending work here, and those of them whose work may write.
  mutable std::atomic<StreamSet> users{0};
  mutable std::atomic<StreamSet> writers{0};
  Relaxed<uint64_t> serial;
  Relaxed<uint16_t> flags;

  // Of a block.
  Relaxed<bool> is_unused;   // no work has named it yet
  uint8_t extra_blocks = 0;  // that begin here too
  uint32_t room = 0;         // bytes from `begin` that are known to be in the pool
  Relaxed<Stamp*> pool;
  layout::PoolBlock* shared = nullptr;
};
static_assert(sizeof(Stamp) == 64);

// Owns the stamps, and finds those that were used lately by an address alone. A stamp is never freed, so an
// old pointer to one is harmless. The finding is for any thread; all else needs the table's lock.
class Stamps {
 public:
  Stamps() : hints_(static_cast<Hint*>(std::calloc(2 * kHints, sizeof(Hint))), std::free) {
    if (hints_ == nullptr) throw std::bad_alloc();
  }

  struct Hints {
    // The one that last began there, live or not, or any other, or null.
    [[gnu::always_inline]] Stamp* for_start(Address address) const {
      return all[index_of(address)].load(std::memory_order_acquire);
    }
    const std::atomic<Stamp*>* all;
  };
  Hints hints() const { return {hints_.get()}; }
  // These two give a live one that holds the address, or null. They may miss any.
  [[gnu::always_inline]] Stamp* starting_at(Address address) const {
    Stamp* stamp = hints().for_start(address);
    return stamp != nullptr && stamp->begin == address &&
                   (stamp->flags & (Stamp::kLive | Stamp::kPool)) == Stamp::kLive
               ? stamp
               : nullptr;
  }
  Stamp* around(Address address) const {
    for (const Address key : {address, address | kLargePart}) {
      Stamp* stamp = hints_.get()[kHints + index_of(key)].load(std::memory_order_acquire);
      if (stamp != nullptr && stamp->holds(address)) return stamp;
    }
    return nullptr;
  }

  void remember(Address address, Stamp& stamp) {
    if (address == stamp.begin)
      return hints_.get()[index_of(address)].store(&stamp, std::memory_order_release);
    for (const Address key : {address, address | kLargePart})
      hints_.get()[kHints + index_of(key)].store(&stamp, std::memory_order_release);
  }

  // It has no flags.
  Stamp& take() {
    if (spare_.empty()) return all_.emplace_back();
    Stamp& stamp = *spare_.back();
    spare_.pop_back();
    return stamp;
  }
  void give_back(Stamp& stamp) {
    stamp.flags = 0;
    stamp.is_unused = false;
    stamp.serial = 0;
    stamp.users = stamp.writers = 0;
    stamp.extra_blocks = 0;
    stamp.room = 0;
    stamp.pool = nullptr;
    spare_.push_back(&stamp);
  }
  Size bytes() const { return all_.size() * sizeof(Stamp); }

 private:
  using Hint = std::atomic<Stamp*>;
  static constexpr size_t kHints = 1 << 16;
  // All the addresses in such a part of an allocation also share one hint.
  static constexpr Address kLargePart = 256 * kKiB - 1;

  // A pool's neighbours, 512 bytes apart, share cache lines here.
  static size_t index_of(Address address) { return ((address ^ address >> 16) >> 9) % kHints; }

  const std::unique_ptr<Hint, void (*)(void*)> hints_;  // for starts, and then for other addresses
  std::deque<Stamp> all_;
  std::vector<Stamp*> spare_;
};

}  // namespace memguard
