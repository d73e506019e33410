// The parts of allocations that the program's own allocators have handed out. Nothing can confirm an
// allocator's word, so whatever it leaves in doubt is forgotten, or kept only as a range that gets no
// verdict.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <optional>

#include "analysis/memory/range_index.h"
#include "analysis/memory/record_store.h"

namespace memguard {

struct BlockSighting {
  Range range;          // as it was requested
  uint64_t serial = 0;  // its record's
  bool live = false;
  bool tensor = false;
  bool replayed = false;  // a graph may use these bytes as other blocks than this one
  RecordId record = kNoRecord;
  // Only sight_start() tells these, of the range that the block begins in.
  Address pool = 0;
  bool on_host = false;
  bool mapped = false;
};

// One writer at a time.
class Blocks {
 public:
  // Past this many ended blocks whose bytes lie idle, the older half are forgotten.
  static constexpr size_t kMostEnded = 1 << 16;

  Blocks(Segment& segment, Ledger& ledger) : records_(segment, ledger) {}
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  ~Blocks();

  // These are for any thread, at any time. The first is false if the writer got in the way.
  bool try_sight(Address address, std::optional<BlockSighting>& sighting) const;
  // A shorter way to most live blocks, which are named by their first byte. It may miss any.
  bool sight_start(Address address, BlockSighting& sighting) const {
    const RecordId id = starts_[start_index(address)].load(std::memory_order_acquire);
    if (id == kNoRecord) return false;
    const Brief& own = brief(id);
    const uint64_t mark = own.mark.load(std::memory_order_acquire);
    sighting = {{address, own.end.load(std::memory_order_acquire)},
                mark >> kMarkBits,
                true,
                (mark & kTensor) != 0,
                (mark & kReplayed) != 0,
                id,
                own.pool.load(std::memory_order_acquire),
                (mark & kOnHost) != 0,
                (mark & kMapped) != 0};
    return (mark & kSighted) != 0 && own.begin.load(std::memory_order_acquire) == address &&
           (own.mark.load(std::memory_order_relaxed) | kTouched) == (mark | kTouched);
  }
  bool any() const { return any_.load(std::memory_order_relaxed); }
  // False unless `span` surely begins in no block, or stays in a live one.
  bool clears(Range span) const;
  bool touch(const BlockSighting& block) {
    std::atomic<uint64_t>& own = brief(block.record).mark;
    uint64_t mark = own.load(std::memory_order_relaxed);
    return (mark & kTouched) == 0 && mark >> kMarkBits == block.serial &&
           block.serial > touched_up_to_.load(std::memory_order_relaxed) &&
           own.compare_exchange_strong(mark, mark | kTouched, std::memory_order_relaxed);
  }
  void touch_up_to(uint64_t serial) {
    if (touched_up_to_.load(std::memory_order_relaxed) < serial)
      touched_up_to_.store(serial, std::memory_order_relaxed);
  }

  void make(const Record& block, const Record& pool);
  void end(Address address, StackId stack);
  // Forgets every block that touches `range`.
  void clear(Range range);

  const Record* at(Address address) const;
  // Visits those that touch `range` in order of address, until `visit` returns false.
  template <class Visit>
  void each_in(Range range, Visit visit) const {
    for (RangeIndex::Cursor cursor = index_.seek(range.begin);
         cursor && (*cursor).range.begin < range.end && visit(records_[(*cursor).record]);)
      cursor.advance();
  }
  Size bytes() const { return records_.bytes() + index_.bytes() + records_.last() * sizeof(Brief); }

 private:
  // What any thread may read of a record, which itself needs the lock. The mark is its serial, above these
  // bits.
  struct alignas(32) Brief {
    std::atomic<uint64_t> mark;
    std::atomic<Address> begin;
    std::atomic<Address> end;
    std::atomic<Address> pool;
  };
  enum : uint64_t { kTouched = 1, kSighted = 2, kTensor = 4, kReplayed = 8, kOnHost = 16, kMapped = 32 };
  static constexpr unsigned kMarkBits = 6;
  static constexpr unsigned kStartBits = 12;

  static size_t start_index(Address address) { return address * 0x9e3779b97f4a7c15 >> (64 - kStartBits); }
  static unsigned level_of(RecordId id) { return std::bit_width(id | 1) - 1; }
  Brief& brief(RecordId id) const {
    const unsigned level = level_of(id);
    return briefs_[level].load(std::memory_order_acquire)[id - (RecordId{1} << level)];
  }
  void hide(RecordId id);
  RecordId new_record();
  void drop(const RangeIndex::Entry& entry);
  void forget_older_half();

  RangeIndex index_;
  RecordStore records_;
  std::atomic<bool> any_{false};
  std::array<std::atomic<Brief*>, 32> briefs_{};  // 1, 2, 4... of them, so that none ever moves
  std::array<std::atomic<RecordId>, size_t{1} << kStartBits> starts_{};
  std::atomic<uint64_t> touched_up_to_{0};
  size_t ended_ = 0;
  uint64_t endings_ = 0;
  // Live blocks of no bytes, which may share their address with a real one.
  std::map<Address, size_t> empty_;
};

}  // namespace memguard
