// The parts of allocations that the program's own allocators have handed out. Nothing can confirm an
// allocator's word, so whatever it leaves in doubt gets no verdict.
//
// An allocator hands out the same addresses again and again. So each keeps its stamp, and making or ending a
// block changes nothing else. Which blocks overlap is worked out only when a verdict depends on it.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "analysis/core/generic/function_ref.h"
#include "analysis/memory/ledger.h"
#include "analysis/memory/recent_ends.h"
#include "analysis/memory/shared/segment.h"
#include "analysis/memory/stamps.h"

namespace memguard {

struct NewBlock {
  Address address = 0;
  Size size = 0;
  Handle stream = 0;
  StackId made = kNoStack;
  uint16_t slack = 0;  // bytes after it that may be its own too
  bool tensor = false;
  bool captured = false;  // a stream is being captured
};

// All of it needs the table's lock.
class Blocks {
 public:
  // Past this many ended blocks, the older half are forgotten.
  static constexpr size_t kMostEnded = 1 << 16;

  Blocks(Segment& segment, Ledger& ledger, Stamps& stamps, RecentEnds& ends)
      : ledger_(ledger), hints_(stamps.hints()), stamps_(stamps), segment_(segment), ends_(ends) {}

  // False unless a block as large has begun at that address before, and has ended.
  [[gnu::always_inline]] bool make_again(const NewBlock& block, uint64_t serial) {
    Stamp* stamp = hints_.for_start(block.address);
    if (stamp == nullptr || stamp->begin != block.address || block.size - 1 >= stamp->room ||
        stamp->has(Stamp::kLive) || block.captured)
      return false;
    if (!ledger_.add_usual_block(block.made, stamp->shared->device, block.size)) return false;
    begin_life(*stamp, block, serial);
    return true;
  }
  // It lies in live memory, which begins with `memory`.
  void make(NewBlock block, uint64_t serial, Stamp& pool, const Record& memory, bool accessible);
  void end(Address address, StackId stack);
  // Its end is not among the recent ones.
  [[gnu::always_inline]] bool end_usual(Address address, StackId stack) {
    constexpr uint16_t kUsual = Stamp::kBlock | Stamp::kLive;
    Stamp* stamp = hints_.for_start(address);
    if (stamp == nullptr || stamp->begin != address || !empty_.empty() ||
        (stamp->flags & (kUsual | Stamp::kDisputed | Stamp::kInGraph)) != kUsual)
      return false;
    const layout::PoolBlock& shared = *stamp->shared;
    if (!ledger_.remove_usual_block(shared.made, shared.device, shared.size)) return false;
    mark_ended(*stamp, stack);
    return true;
  }
  // Forgets every block that touches `range`.
  void clear(Range range);
  void forget_pool(const Stamp& pool) { longest_.erase(&pool); }
  // Some rights there have been taken away.
  void doubt_access(Range range);

  Stamp* live_at(Address address);
  std::optional<Record> at(Address address) const;
  std::optional<Record> ended_in_graph(uint64_t serial) const;
  void each_in(Range range, FunctionRef<bool(const Record&)> visit) const;
  void each_live_in(Range range, FunctionRef<void(Stamp&)> visit) const;
  Size bytes() const { return by_start_.size() * (sizeof(layout::PoolBlock) + kMapNode); }

 private:
  using Place = std::map<Address, Stamp*>::const_iterator;
  static constexpr Size kMapNode = 48;

  static void begin_life(Stamp& stamp, const NewBlock& block, uint64_t serial);
  void end_life(Stamp& stamp, StackId stack);
  static void mark_ended(Stamp& stamp, StackId stack);
  Stamp& new_stamp(Address address, Stamp& pool, const Record& memory);
  Place drop(Place place);
  void forget_older_half();
  // The first block that may reach `address`.
  Place first_near(Address address) const;
  std::optional<Record> record_of(Place place) const;

  Ledger& ledger_;
  const Stamps::Hints hints_;
  Stamps& stamps_;
  // Live blocks of no bytes, which may share their address with a real one.
  std::map<Address, size_t> empty_;
  Segment& segment_;
  RecentEnds& ends_;
  std::map<Address, Stamp*> by_start_;
  std::unordered_map<const Stamp*, Size> longest_;  // of each pool's blocks so far
  std::unordered_map<uint64_t, Record> ended_in_graphs_;
  std::vector<layout::PoolBlock*> spare_;
  size_t next_count_ = kMostEnded;  // of the ended blocks, when there are this many in all
};

// The work that is pending on a pool's ended blocks passes to its new ones, which may have the same bytes.
[[gnu::always_inline]] inline void Blocks::begin_life(Stamp& stamp, const NewBlock& block, uint64_t serial) {
  constexpr uint16_t kInherited = Stamp::kHost | Stamp::kManaged | Stamp::kPinned | Stamp::kReplayed;
  const Stamp& pool = *stamp.pool;
  layout::PoolBlock& shared = *stamp.shared;
  stamp.end = block.address + block.size;
  stamp.serial = serial;
  const StreamSet users = pool.users.load(std::memory_order_relaxed);
  stamp.users.store(users, std::memory_order_relaxed);
  stamp.writers.store(users, std::memory_order_relaxed);
  stamp.flags = (pool.flags & kInherited) | (stamp.flags & Stamp::kAccessible) | Stamp::kBlock |
                Stamp::kLive | (block.tensor ? Stamp::kTensor : 0);
  stamp.is_unused = true;
  shared.size = block.size;
  shared.stream = block.stream;
  shared.serial = serial;
  shared.made = block.made;
  shared.slack = block.slack;
  shared.state = State::live;
  shared.traits = block.tensor ? trait::kTensor : 0;
}

[[gnu::always_inline]] inline void Blocks::mark_ended(Stamp& stamp, StackId stack) {
  layout::PoolBlock& shared = *stamp.shared;
  stamp.flags = stamp.flags & ~Stamp::kLive;
  shared.ended = stack;
  shared.state = State::freed;
  std::atomic<StreamSet>& heirs = static_cast<Stamp*>(stamp.pool)->users;
  const StreamSet users = stamp.users.load(std::memory_order_relaxed);
  if ((users & ~heirs.load(std::memory_order_relaxed)) != 0) heirs |= users;
}

}  // namespace memguard
