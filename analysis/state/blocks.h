// The parts of allocations that the program's own allocators have handed out. Nothing can confirm an
// allocator's word, so whatever it leaves in doubt is forgotten, or kept only as a range that gets no
// verdict.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <optional>

#include "analysis/state/range_index.h"
#include "analysis/state/record_store.h"

namespace memguard {

struct BlockSighting {
  Range range;          // as it was requested
  uint64_t serial = 0;  // its record's
  bool live = false;
  bool tensor = false;
  bool replayed = false;  // a graph may use these bytes as other blocks than this one
  RecordId record = kNoRecord;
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
  // False unless `span` surely begins in no block, or stays in a live one.
  bool clears(Range span) const;
  bool touch(const BlockSighting& block);
  void touch_up_to(uint64_t serial) {
    if (touched_up_to_.load(std::memory_order_relaxed) < serial)
      touched_up_to_.store(serial, std::memory_order_relaxed);
  }

  void make(const Record& block);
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
  Size bytes() const { return records_.bytes() + index_.bytes() + records_.last() * sizeof(Mark); }

 private:
  // A record's serial, above a bit that says that it has been touched. Records themselves need the lock.
  using Mark = std::atomic<uint64_t>;

  Mark& mark(RecordId id) const;
  RecordId new_record();
  void drop(const RangeIndex::Entry& entry);
  void forget_older_half();

  RangeIndex index_;
  RecordStore records_;
  std::array<std::atomic<Mark*>, 32> marks_{};  // 1, 2, 4... of them, so that none ever moves
  std::atomic<uint64_t> touched_up_to_{0};
  size_t ended_ = 0;
  uint64_t endings_ = 0;
  // Live blocks of no bytes, which may share their address with a real one.
  std::map<Address, size_t> empty_;
};

}  // namespace memguard
