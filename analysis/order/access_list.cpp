#include "analysis/order/access_list.h"

namespace memguard {

void AccessList::join(Stamp& stamp, bool writes) const {
  stamp.users |= own_;
  if (writes) stamp.writers |= own_;
}

const Stamp* AccessList::add(const Transfer& transfer, Side side) {
  const Endpoint& endpoint = transfer[side];
  const Extent& extent = transfer.extent;
  if (!transfer.addresses(side) || extent.empty() || !is_ordered(endpoint, extent)) return nullptr;
  const Bounds bounds = bounds_of(endpoint, extent);
  if (bounds.end.overflowed()) return nullptr;
  const Range bytes{bounds.first.saturated(), bounds.end.saturated()};
  const size_t count = all_.size();
  const Stamp* stamp = add(bytes, side == Side::source ? How::read : How::write);
  if (all_.size() != count && bytes.size() != extent.bytes()) {
    rows_.emplace_back(endpoint, extent);
    all_.back().rows = static_cast<uint32_t>(rows_.size());
  }
  return stamp;
}

// The stamps of a pool and of all its blocks among those bytes.
uint8_t AccessList::take_all(Stamp& first, Range bytes, bool writes) {
  Stamp* pool = first.pool;
  table_->view().each_live_block(bytes, [&](Stamp& block) { take(block, writes, false); });
  return take(pool != nullptr ? *pool : first, writes, false);
}

// The checks of its bytes will speak of a use that leaves its allocation.
void AccessList::add_across(Stamp& first, Range bytes, How how) {
  const Stamp* pool = first.pool;
  if (bytes.end > (pool != nullptr ? pool->end : first.end) &&
      (table_->sight(bytes.begin).entry.flags & flag::kMapping) == 0)
    return;
  all_.push_back({bytes, bytes.begin, 0, 0, how, take_all(first, bytes, how == How::write)});
}

// No count or size is so large as a host pointer, which is kept for the day of a fault. So is a null one.
void AccessList::add_unowned(const ArgumentSlot& slot, const KernelArgument& argument) {
  constexpr Address kLowestPointer = Address{1} << 40;
  const Address address = argument.address;
  const bool in_struct = slot.role >= Role::small_struct;
  const bool near = table_->may_hold(address);
  if (!near && (address < kLowestPointer ? in_struct || address != 0 : slot.role == Role::large_struct))
    return;
  MemoryAccess access{{address, address}, address, 0, argument.slot, How::hint};
  if (Stamp* pool = near ? table_->stamp_at(address) : nullptr) {
    access.how = slot.role <= Role::write ? static_cast<How>(slot.role) : How::hint;
    access.bytes.end += std::min(access.is_known() ? argument.size : 1, pool->end - address);
    access.traits = take(*pool, access.may_write(), false);
  }
  all_.push_back(access);
  has_suspects_ = has_suspects_ || (near && slot.role != Role::large_struct);
}

void AccessList::add_end(Range range) {
  Stamp* stamp = range.empty() ? nullptr : table_->stamp_at(range.begin);
  if (stamp == nullptr) return;
  const StreamSet own = std::exchange(own_, 0);
  all_.push_back({range, range.begin, 0, 0, How::end, take_all(*stamp, range, true)});
  own_ = own;
}

void AccessList::stamp_again() {
  for (const MemoryAccess& access : all_) {
    Stamp* stamp =
        access.bytes.empty() || access.how == How::end ? nullptr : table_->stamp_at(access.address);
    if (stamp != nullptr) join(*stamp, access.may_write());
  }
}

}  // namespace memguard
