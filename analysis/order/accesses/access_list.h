// Gathers what a call that must be judged does to memory, and stamps each block with the call's stream.
#pragma once

#include <vector>

#include "analysis/memory/table.h"
#include "analysis/order/accesses/access.h"
#include "analysis/order/kernels/kernel.h"

namespace memguard {

// The end of one array may be the start of the next.
inline bool may_be_end_of(const MemoryAccess& before, const ArgumentSlot& slot, Address pointer,
                          const Stamp& stamp) {
  return slot.may_be_end && before.bytes.end == pointer && !stamp.has(Stamp::kTensor);
}

// A thread keeps one, and starts it anew for each call. Bytes that the table does not know are left out.
class AccessList {
 public:
  using How = MemoryAccess::How;

  // `own` is the stream's bit, or 0 for work that is not queued.
  void start(Table& table, StreamSet own);

  // These two give the stamp of the first byte.
  const Stamp* add(Range bytes, How how);
  const Stamp* add(const Transfer& transfer, Side side);
  void add(const ArgumentSlot& slot, const KernelArgument& argument);
  void add(const ArgumentSlot& slot, const KernelArgument& argument, Stamp& stamp);
  // For an access to device memory that the same stream has made before. False unless no other has come.
  [[gnu::always_inline]] bool add_again(const MemoryAccess& access, const Stamp& stamp) {
    if (!stamp.is_only_for(own_)) return false;
    all_.push_back(access);
    return true;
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
  uint8_t take(Stamp& stamp, bool writes, bool may_be_output);
  void add_unowned(const ArgumentSlot& slot, const KernelArgument& argument);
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
