// Writes a command straight into its stream's ring, for as long as it meets nothing that must be judged.
#pragma once

#include "analysis/order/schedule.h"

namespace memguard {

// Use it with the stream's lock, and room in its ring. An `add` is false, and has undone the earlier ones, if
// the command must be judged. One must whose bytes leave their block or allocation.
class Appender {
 public:
  using How = MemoryAccess::How;

  [[gnu::always_inline]] Appender(const Table& table, StreamState& stream)
      : table_(table), stream_(stream), next_(stream.cursor()) {}

  // The stamp must also have the flags that are `wanted`.
  [[gnu::always_inline]] bool add(Address address, Size size, const ArgumentSlot& slot, uint16_t wanted = 0) {
    Stamp* stamp = table_.hints().for_start(address);
    uint16_t flags = 0;
    if (is_own(stamp, stream_.bit, address, wanted, flags) && note(*stamp, flags, address, size, slot))
      return true;
    return (next_ = add_any(table_, stream_, next_, {address, size}, slot, wanted)) != nullptr;
  }
  // For a kernel with one address in each slot. The loop makes no call.
  template <bool kMayKnowBytes>
  [[gnu::always_inline]] bool add(const Kernel& kernel, const void* const* listed) {
    const Size count = kMayKnowBytes ? kernel.elements_of(listed) : 0;
    const Stamps::Hints hints = table_.hints();
    const StreamSet own = stream_.bit;
    for (const ArgumentSlot& slot : kernel.slots()) {
      const void* parameter = listed[slot.parameter];
      if (parameter != nullptr) [[likely]] {
        const auto address = Kernel::value_at<Address>(parameter, slot.within);
        Stamp* stamp = hints.for_start(address);
        uint16_t flags = 0;
        if (is_own(stamp, own, address, 0, flags) &&
            note<kMayKnowBytes>(*stamp, flags, address, count * slot.element, slot)) [[likely]] {
          continue;
        }
      }
      return (next_ = add_rest(table_, stream_, next_, kernel, slot.number, listed)) != nullptr;
    }
    return true;
  }
  // A kernel that is given none is not opaque after all.
  bool has_address() const { return std::ranges::any_of(stream_.cursor(), next_, &MemoryAccess::address); }

  MemoryAccess* end() const { return next_; }

 private:
  struct Bytes {
    Address address;
    Size size;
  };

  [[gnu::always_inline]] static bool is_own(const Stamp* stamp, StreamSet own, Address address,
                                            uint16_t wanted, uint16_t& flags) {
    constexpr uint16_t kMatter = Stamp::kLive | Stamp::kPool | Stamp::kHost | Stamp::kManaged;
    return stamp != nullptr && stamp->begin == address &&
           stamp->users.load(std::memory_order_relaxed) == own &&
           ((flags = stamp->flags) & (kMatter | wanted)) == (Stamp::kLive | wanted);
  }
  // False if the bytes leave the stamp's.
  template <bool kMayKnowBytes = true>
  [[gnu::always_inline]] bool note(Stamp& stamp, uint16_t flags, Address address, Size size,
                                   const ArgumentSlot& slot) {
    MemoryAccess& access = *next_;
    const Address end = stamp.end;
    access.bytes = {address, end};
    access.address = address;
    static_assert(offsetof(ArgumentSlot, how) - offsetof(ArgumentSlot, rows) ==
                  offsetof(MemoryAccess, how) - offsetof(MemoryAccess, rows));
    std::memcpy(&access.rows, &slot.rows, sizeof(uint64_t));
    access.traits = static_cast<uint8_t>(flags);
    if (kMayKnowBytes && slot.how <= How::write) {
      if (size > end - address) return false;
      access.bytes.end = address + size;
    } else if (slot.may_be_end && next_ != stream_.cursor() &&
               may_be_end_of(next_[-1], slot, address, stamp)) {
      access.how = How::hint;
    }
    if (stamp.is_unused) {
      stamp.is_unused = false;
      if (slot.may_be_output && access.how != How::hint && table_.is_new(stamp))
        access.traits |= MemoryAccess::kFirstUse;
    }
    ++next_;
    return true;
  }

  // These two take what is not the start of the stream's own block, and give the new `next`, or null.
  static MemoryAccess* add_any(const Table& table, StreamState& stream, MemoryAccess* next, Bytes bytes,
                               const ArgumentSlot& slot, uint16_t wanted) noexcept;
  static MemoryAccess* add_rest(const Table& table, StreamState& stream, MemoryAccess* next,
                                const Kernel& kernel, size_t first, const void* const* listed) noexcept;
  bool take(Bytes bytes, const ArgumentSlot& slot, uint16_t wanted);
  void undo();

  const Table& table_;
  StreamState& stream_;
  MemoryAccess* next_;
};

}  // namespace memguard
