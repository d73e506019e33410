// Every range of one process, with its owner. Changes record what the driver has already done.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "analysis/memory/blocks.h"
#include "analysis/memory/index/granule_bitmap.h"
#include "analysis/memory/index/range_index.h"
#include "analysis/memory/record_store.h"
#include "analysis/memory/unmaps.h"

namespace memguard {

// What the index says of a range, so that most copies never read its record.
namespace flag {
inline constexpr uint32_t kLive = RangeIndex::kLive;
inline constexpr uint32_t kReadable = 1 << 1;  // by some device
inline constexpr uint32_t kWritable = 1 << 2;
inline constexpr uint32_t kHomeReadable = 1 << 3;  // by the device that holds it
inline constexpr uint32_t kHomeWritable = 1 << 4;
inline constexpr uint32_t kUnwritten = 1 << 5;
inline constexpr uint32_t kPadded = 1 << 6;
inline constexpr uint32_t kImported = 1 << 7;
inline constexpr uint32_t kMapping = 1 << 8;
inline constexpr uint32_t kPageable = 1 << 9;  // ordinary host memory near other ranges; it has no record
inline constexpr uint32_t kPool = 1 << 10;     // has had blocks
inline constexpr uint32_t kStale = 1 << 12;    // a registration that has lost pages
inline constexpr uint32_t kStreamOrdered = 1 << 13;
inline constexpr uint32_t kHost = 1 << 14;  // pinned or registered
inline constexpr uint32_t kPinned = 1 << 15;
inline constexpr unsigned kDeviceShift = 16;  // the ordinal plus 1, for memory that lives on one device

constexpr uint32_t right(Access access) { return access == Access::write ? kWritable : kReadable; }
constexpr uint32_t home_right(Access access) {
  return access == Access::write ? kHomeWritable : kHomeReadable;
}
constexpr int device(uint32_t flags) { return static_cast<int>(flags >> kDeviceShift) - 1; }
}  // namespace flag

// Who ends a range, and when. Once the driver has freed an address it may hand it to another thread, whose
// record can reach the table first. So the ticket is taken before the driver's call, and ends only older
// records.
struct Ending {
  uint64_t ticket = 0;
  StackId stack = kNoStack;
};

// A call that should have made a range, and failed. It may be the cause of a later finding.
struct Failure {
  std::string_view call;  // static text
  Kind kind = Kind::plain;
  bool setting_access = false;
  int status = 0;
  Range range;  // begins at 0 if the call chooses the address
  StackId stack = kNoStack;
};

class Table {
 public:
  using Entry = RangeIndex::Entry;
  class View;

  Table(const ProcessInfo& process, TablePlace place, Segment::Warn warn);

  // Holds the lock, so never call a driver while one exists.
  View view() const;
  // For a signal handler or a forked child, where the lock's holder may never return.
  std::optional<View> try_view() const;

  // These take no lock.
  bool may_hold(Address address) const { return granules_.contains(address); }
  // Rougher, for words that may be anything: it reads nothing that depends on them.
  bool may_be_near(Address address) const { return granules_.is_near(address); }
  RangeIndex::Sighting sight(Address address) const;
  uint64_t ticket() const { return serial_.load(std::memory_order_acquire); }
  // Grows whenever a verdict could change.
  uint64_t generation() const { return generation_.load(std::memory_order_acquire); }
  // A kernel, or anything else that writes where memguard cannot see. Stores only once between allocations.
  void note_launch() {
    if (!launched_.load(std::memory_order_relaxed)) launched_.store(true, std::memory_order_relaxed);
  }
  // That of the live block that holds `address`, or else of its allocation; null if there is none. All the
  // mappings of a reservation share one.
  [[gnu::always_inline]] Stamp* stamp_at(Address address) const {
    Stamp* stamp = stamps_.starting_at(address);
    return stamp != nullptr ? stamp : find_stamp(address);
  }
  // The same with no lock and no allocation. It may miss one that stamp_at() has not found lately.
  Stamp* known_stamp_at(Address address) const {
    Stamp* stamp = stamps_.starting_at(address);
    return stamp != nullptr || !may_hold(address) ? stamp : stamps_.around(address);
  }
  Stamps::Hints hints() const { return stamps_.hints(); }
  // False unless `span` begins in no block that gets verdicts, or stays in a live one.
  bool blocks_clear(Range span) const;
  // Whether the block is one that no work can have written unseen.
  bool is_new(const Stamp& block) const {
    return !block.has(Stamp::kReplayed) &&
           block.serial > written_unseen_up_to_.load(std::memory_order_relaxed);
  }
  // Work that may write more than its arguments show.
  [[gnu::always_inline]] void note_unread_work() {
    const uint64_t newest = ticket();
    if (written_unseen_up_to_.load(std::memory_order_acquire) == newest) return;
    note_launch();
    written_unseen_up_to_.store(newest, std::memory_order_release);
  }
  bool has_several_contexts() const { return several_contexts_; }

  // These three are also for allocators and signal handlers: they never wait, and allocate nothing.
  bool may_be_registered(Range range) const {
    return range.begin < registered_to_.load(std::memory_order_relaxed) &&
           range.end > registered_from_.load(std::memory_order_relaxed);
  }
  void note_unmap(const Unmap& unmap);
  // While the lock was taken some unmap could not be applied, so flag::kStale may be missing.
  bool lags_behind_unmaps() const { return pending_unmaps_.any(); }
  void catch_up_on_unmaps();

  // A new range or handle. Whatever the table had in its place was ended unseen.
  void add(const Record& record);
  // A range that the driver told of after `ticket` was taken. It gives way to what other threads have added
  // since.
  void learn(const Record& record, uint64_t ticket);
  // Ends the range that begins at `address`, and says what it was.
  std::optional<Kind> free(Address address, Ending ending);
  void free_reservation(Address address, Ending ending);
  void unmap(Range range, Ending ending);
  void set_access(Range range, DeviceMask devices, Access access);
  void end_context(Vendor vendor, uint64_t context, Ending ending);
  void retain_handle(uint64_t handle, Address mapped_at, StackId stack);
  void release_handle(uint64_t handle, Ending ending);
  void share_handle(uint64_t handle);
  // `digest` stands for the IPC handle by which importers know the range; 0 for none.
  void share(Address address, uint64_t digest);
  void mark_written(Range range);
  // Drops what the table held of `range` when `ticket` was taken, because the driver says otherwise.
  void forget(Range range, uint64_t ticket);
  // The host has `address`: remembers the free part of its granule as pageable memory.
  void note_pageable(Address address);
  void note_failure(const Failure& failure);
  // False unless it lies in live memory.
  bool make_block(const NewBlock& block);
  void end_block(Address address, StackId stack);
  // The same for the usual block, with no call. False if it is another, and nothing has changed.
  [[gnu::always_inline]] bool make_usual_block(const NewBlock& block) noexcept {
    if (!mutex_.try_lock()) return false;
    const std::lock_guard lock(mutex_, std::adopt_lock);
    return blocks_.make_again(block, next_serial());
  }
  [[gnu::always_inline]] bool end_usual_block(Address address, StackId stack) noexcept {
    if (!mutex_.try_lock()) return false;
    const std::lock_guard lock(mutex_, std::adopt_lock);
    return blocks_.end_usual(address, stack);
  }
  // For View::ranges_at() and blocks_at(). The usual block must then end as any other does.
  void keep_recent_ends();
  // A graph uses the block, so that its end is remembered.
  void keep_for_graph(Stamp& block);

  // Adds a stack or module block for other processes to read.
  void publish(layout::BlockType type, std::span<const std::byte> content);
  // Adds a number for other processes to read, and gives its place. It has a cache line to itself.
  uint64_t* publish_number(std::string_view name, uint64_t value);
  void remove_segment();

 private:
  static constexpr size_t kFailuresKept = 16;

  void insert(Record record);
  bool has_newer(Range range, uint64_t ticket);
  void place(RecordId id);
  void clear(Range range, bool keep_first);
  void end(RecordId id, State state, StackId stack);
  void evict(RecordId id);
  void add_reservation(const Record& record);
  void add_handle(const Record& record);
  void adopt_handle(Record& mapping);
  void watch_pages(Range registered);
  void unwatch_pages(Range registered);
  void apply_unmaps();
  [[gnu::noinline]] Stamp* find_stamp(Address address) const;
  Stamp* stamp_of_range(Address address) const;
  void drop_stamp(RecordId id);
  RecordId reservation_at(Address address) const;
  RecordId live_at(Address address) const;
  uint64_t next_serial() {
    const uint64_t serial = serial_.load(std::memory_order_relaxed) + 1;
    serial_.store(serial, std::memory_order_release);
    return serial;
  }
  void changed() {
    generation_.store(generation_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  template <class Visit>
  void each_live(Range range, Visit visit);

  // Words that the fast path reads lie apart from those that allocations write.
  GranuleBitmap granules_;
  mutable Stamps stamps_;
  alignas(64) std::atomic<bool> launched_{false};
  Relaxed<bool> several_contexts_;  // have had device memory
  RangeIndex index_;                // live memory, and ended memory whose addresses have not been reused
  alignas(64) mutable SpinLock mutex_;
  std::atomic<uint64_t> serial_{0};
  std::atomic<uint64_t> written_unseen_up_to_{0};
  Ledger ledger_;
  std::atomic<uint64_t> generation_{1};
  uint32_t launch_epoch_ = 0;
  std::optional<std::pair<Handle, int>> first_home_;  // the context and the device of the first device memory
  Segment segment_;
  RecordStore records_;
  RecentEnds ends_;
  mutable Blocks blocks_;
  mutable std::vector<Stamp*> range_stamps_;        // by record, once asked for
  std::map<Address, RecordId> reservations_;        // live
  std::unordered_map<uint64_t, RecordId> handles_;  // live, and ended while remembered
  std::vector<Failure> failures_;                   // oldest first
  size_t registrations_ = 0;
  std::vector<Unmap> stale_;                                        // each within one live registration
  alignas(64) std::atomic<Address> registered_from_{kLastAddress};  // around all of them
  std::atomic<Address> registered_to_{0};
  PendingUnmaps pending_unmaps_;
};

// Pointers that it gives are good while it lives.
class Table::View {
 public:
  RangeIndex::Cursor seek(Address address) const { return table_->index_.seek(address); }
  const Record& record(const Entry& entry) const { return table_->records_[entry.record]; }

  // The live range that holds `address`, or the ended one that last did.
  const Record* at(Address address) const;
  const Record* live_at(Address address) const;
  const Record* reservation_at(Address address) const;
  const Record* handle(uint64_t value) const;
  // The live block that holds `address`, or the ended one that last did if none of its bytes have been handed
  // out again.
  std::optional<Record> block_at(Address address) const { return table_->blocks_.at(address); }
  // One that a graph uses, and that has ended.
  std::optional<Record> ended_block(uint64_t serial) const { return table_->blocks_.ended_in_graph(serial); }
  // The block, or else the range.
  std::optional<Record> owner_at(Address address) const {
    const std::optional<Record> block = block_at(address);
    return block ? block : copy_of(at(address));
  }
  Moment moment() const { return {table_->ticket(), table_->ends_.count()}; }
  Tenants ranges_at(Address address, Moment then) const;
  Tenants blocks_at(Address address, Moment then) const;
  // Whether some of the reservation that holds `address` is mapped, outside `except`.
  bool is_partly_mapped(Address address, Range except = {}) const;
  // The live range whose edge is closest to `address`.
  const Record* nearest(Address address) const;
  // The newest ended records that touched `range`, even if their addresses have been reused.
  std::vector<Record> ended_in(Range range, size_t most) const;
  const std::vector<Failure>& failures() const { return table_->failures_; }
  const std::vector<Unmap>& stale_parts() const { return table_->stale_; }
  const Ledger& ledger() const { return table_->ledger_; }
  // Nothing can have been put into this live range yet.
  bool is_fresh(const Record& record) const;
  uint64_t generation() const { return table_->generation(); }
  Size bytes() const {
    return table_->records_.bytes() + table_->index_.bytes() + table_->stamps_.bytes() +
           table_->blocks_.bytes();
  }

  // Visits the blocks that touch `range` in order of address, until `visit` returns false.
  void each_block(Range range, FunctionRef<bool(const Record&)> visit) const {
    table_->blocks_.each_in(range, visit);
  }
  void each_live_block(Range range, FunctionRef<void(Stamp&)> visit) const {
    table_->blocks_.each_live_in(range, visit);
  }
  // Blocks are left out.
  template <class Visit>
  void each_live(Visit visit) const {
    for (RecordId id = 1; id <= table_->records_.last(); ++id) {
      if (table_->records_[id].live()) visit(table_->records_[id]);
    }
  }

 private:
  friend Table;
  View(const Table& table, std::unique_lock<SpinLock> lock) : table_(&table), lock_(std::move(lock)) {}

  const Table* table_;
  std::unique_lock<SpinLock> lock_;
};

}  // namespace memguard
