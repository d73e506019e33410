// Writes a command straight into its stream's ring, for as long as it meets nothing that must be judged.
#pragma once

#include "analysis/order/schedule.h"

namespace memguard {

// It holds the stream's lock while it lives.
class Appender {
 public:
  using How = MemoryAccess::How;

  [[gnu::always_inline]] Appender(Table& table, Schedule& schedule, StreamState& stream, size_t most_accesses)
      : table_(table), stream_(stream), lock_(stream.lock) {
    if (!stream.has_room(most_accesses)) [[unlikely]] {
      schedule.make_room(stream, most_accesses);
    }
    next_ = stream.cursor();
  }

  // False if the command must be judged. Bytes that leave their block or allocation must, and so must those
  // of a library's call unless they are `kWanted` to be accessible.
  template <uint16_t kWanted = 0>
  [[gnu::always_inline]] bool add(Address address, Size size, const ArgumentSlot& slot) {
    constexpr uint16_t kMatter = Stamp::kLive | Stamp::kPool | Stamp::kHost | Stamp::kManaged | kWanted;
    How how = slot.how;
    Address begin = address;
    Stamp* stamp = table_.hint_for_start(address);
    if (stamp == nullptr || stamp->begin != address ||
        stamp->users.load(std::memory_order_relaxed) != stream_.bit ||
        (stamp->flags & kMatter) != (Stamp::kLive | kWanted)) [[unlikely]] {
      stamp = take(table_, stream_.bit, address, how);
      if (stamp == nullptr) return add_no_address(address, slot);
      if ((stamp->flags & kWanted) != kWanted) return false;
      if (how > How::write) begin = stamp->begin;
    }
    Address end = stamp->end;
    if (how <= How::write) {
      if (size > end - address) return false;
      end = address + size;
    } else if (slot.may_be_end && next_ != stream_.cursor() &&
               may_be_end_of(next_[-1], slot, address, *stamp)) {
      how = How::hint;
    }
    const uint16_t flags = stamp->flags;
    auto traits = static_cast<uint8_t>(flags & (Stamp::kBlock | Stamp::kTensor));
    if ((flags & Stamp::kUnused) != 0) {
      stamp->flags = flags & ~Stamp::kUnused;
      if (slot.may_be_output && how != How::hint && table_.is_new(*stamp)) traits |= MemoryAccess::kFirstUse;
    }
    *next_++ = {{begin, end}, address, 0, slot.number, how, traits};
    return true;
  }
  bool has_address() const { return next_ - stream_.cursor() > nulls_; }

  // The caller fills in the command, and is counted as being in a call on the stream.
  [[gnu::always_inline]] Command& push() {
    stream_.enter_locked();
    return stream_.push(next_);
  }
  // Gives the new blocks their first use back.
  [[gnu::always_inline]] void abandon() { undo(table_, {stream_.cursor(), next_}); }

 private:
  // The stamp, with the stream on it; null if there is none, or if its use must be judged.
  static Stamp* take(const Table& table, StreamSet own, Address address, How how);
  static void undo(const Table& table, std::span<const MemoryAccess> accesses);

  // A null pointer is kept for the day of a fault. A number is not.
  [[gnu::always_inline]] bool add_no_address(Address address, const ArgumentSlot& slot) {
    if (slot.how <= How::write || address >= kLowestPointer || table_.may_hold(address))
      return slot.role == Role::large_struct && !table_.may_hold(address);
    if (address != 0 || slot.how == How::hint) return true;
    *next_++ = {{}, 0, 0, slot.number, How::hint};
    ++nulls_;
    return true;
  }

  Table& table_;
  StreamState& stream_;
  const std::lock_guard<SpinLock> lock_;
  MemoryAccess* next_;
  ptrdiff_t nulls_ = 0;
};

}  // namespace memguard
