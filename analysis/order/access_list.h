// Gathers what one call does to memory, and stamps each block with the call's stream.
#pragma once

#include <vector>

#include "analysis/memory/table.h"
#include "analysis/order/access.h"
#include "analysis/order/kernels/kernel.h"

namespace memguard {

// A thread keeps one, and starts it anew for each call. Bytes that the table does not know are left out.
class AccessList {
 public:
  using How = MemoryAccess::How;

  // `own` is the stream's bit, or 0 for work that is not queued.
  [[gnu::always_inline]] void start(Table& table, StreamSet own) {
    table_ = &table;
    own_ = own;
    users_ = 0;
    flags_ = 0;
    has_suspects_ = false;
    all_.clear();
    rows_.clear();
  }

  // These two give the stamp of the first byte.
  [[gnu::always_inline]] const Stamp* add(Range bytes, How how) {
    Stamp* stamp = table_->stamp_at(bytes.begin);
    if (stamp == nullptr) return nullptr;
    if (bytes.end > stamp->end || stamp->has(Stamp::kPool)) [[unlikely]] {
      add_across(*stamp, bytes, how);
    } else {
      all_.push_back({bytes, bytes.begin, 0, 0, how, take(*stamp, how != How::read, false)});
    }
    return stamp;
  }
  const Stamp* add(const Transfer& transfer, Side side);

  [[gnu::always_inline]] void add(const ArgumentSlot& slot, const KernelArgument& argument) {
    Stamp* stamp = table_->stamp_at(argument.address);
    if (stamp == nullptr || stamp->has(Stamp::kPool)) [[unlikely]] {
      return add_unowned(slot, argument);
    }
    add(slot, argument, *stamp);
  }
  [[gnu::always_inline]] void add(const ArgumentSlot& slot, const KernelArgument& argument, Stamp& stamp) {
    static_assert(static_cast<How>(Role::const_pointer) == How::const_pointer);
    const Address address = argument.address;
    How how = std::min(static_cast<How>(slot.role), How::hint);
    Range bytes = stamp.range();
    if (how <= How::write) {
      bytes = {address, address + std::min(argument.size, bytes.end - address)};
    } else if (slot.may_be_end && !stamp.has(Stamp::kTensor) && address == bytes.begin && !all_.empty() &&
               all_.back().bytes.end == address) {
      how = How::hint;  // the end of one array may be the start of the next
    }
    const bool writes = how != How::read && how != How::const_pointer;
    const bool unbounded = how == How::pointer || (how == How::write && slot.at_least);
    all_.push_back({bytes, address, 0, argument.slot, how, take(stamp, writes, unbounded)});
  }
  void add_end(Range range);
  // After a wait, during which other threads may have found the stream idle and taken its stamps off.
  void stamp_again();
  void remove_if(FunctionRef<bool(const MemoryAccess&)> unwanted) { std::erase_if(all_, unwanted); }

  std::span<MemoryAccess> all() { return all_; }
  std::span<const MemoryAccess> all() const { return all_; }
  std::span<const Rows> rows() const { return rows_; }
  std::optional<Rows> rows_of(const MemoryAccess& access) const {
    return access.rows != 0 ? std::optional(rows_[access.rows - 1]) : std::nullopt;
  }
  // The other streams that may have pending work which conflicts with this.
  StreamSet rivals() const { return users_ & ~own_; }
  // Whether any of the stamps has such a flag.
  bool meets(uint16_t any_flag) const { return (flags_ & any_flag) != 0; }
  // Whether a kernel's argument lies near known memory, but in none that is live.
  bool has_suspects() const { return has_suspects_; }

 private:
  // Gives the access's traits.
  [[gnu::always_inline]] uint8_t take(Stamp& stamp, bool writes, bool unbounded) {
    const StreamSet users = stamp.users.load(std::memory_order_relaxed);
    const StreamSet writers = stamp.writers.load(std::memory_order_relaxed);
    const uint16_t flags = stamp.flags;
    users_ |= writes ? users : writers;
    flags_ |= flags;
    if ((own_ & ~(writes ? writers : users)) != 0) [[unlikely]] {
      join(stamp, writes);
    }
    const auto traits =
        static_cast<uint8_t>(flags & (Stamp::kBlock | Stamp::kTensor | Stamp::kHost | Stamp::kManaged));
    if (!stamp.unused) return traits;
    stamp.unused = false;
    const bool first = unbounded && (flags & Stamp::kReplayed) == 0 && table_->is_new(stamp);
    return first ? traits | MemoryAccess::kFirstUse : traits;
  }
  [[gnu::noinline]] void join(Stamp& stamp, bool writes) const;
  [[gnu::noinline]] void add_across(Stamp& first, Range bytes, How how);
  [[gnu::noinline]] void add_unowned(const ArgumentSlot& slot, const KernelArgument& argument);
  uint8_t take_all(Stamp& first, Range bytes, bool writes);

  Table* table_ = nullptr;
  StreamSet own_ = 0;
  StreamSet users_ = 0;
  uint16_t flags_ = 0;
  bool has_suspects_ = false;
  std::vector<MemoryAccess> all_;
  std::vector<Rows> rows_;
};

}  // namespace memguard
