#include "analysis/order/accesses/access_list.h"

namespace memguard {

void AccessList::start(Table& table, StreamSet own) {
  table_ = &table;
  own_ = own;
  users_ = 0;
  flags_ = 0;
  has_suspects_ = false;
  all_.clear();
  rows_.clear();
}

inline uint8_t AccessList::take(Stamp& stamp, bool writes, bool may_be_output) {
  const uint16_t flags = stamp.flags;
  users_ |= stamp.rivals_of(writes);
  flags_ |= flags;
  if (own_ != 0) stamp.join(own_, writes);
  const auto traits =
      static_cast<uint8_t>(flags & (Stamp::kBlock | Stamp::kTensor | Stamp::kHost | Stamp::kManaged));
  if (!stamp.is_unused) return traits;
  stamp.is_unused = false;
  return may_be_output && table_->is_new(stamp) ? traits | MemoryAccess::kFirstUse : traits;
}

// The checks of its bytes will speak of a use that leaves its allocation.
const Stamp* AccessList::add(Range bytes, How how) {
  Stamp* stamp = table_->stamp_at(bytes.begin);
  if (stamp == nullptr) return nullptr;
  const Stamp* pool = stamp->pool;
  if (bytes.end <= stamp->end && !stamp->has(Stamp::kPool)) {
    all_.push_back({bytes, bytes.begin, 0, 0, how, take(*stamp, how == How::write, false)});
  } else if (bytes.end <= (pool != nullptr ? pool->end : stamp->end) ||
             (table_->sight(bytes.begin).entry.flags & flag::kMapping) != 0) {
    all_.push_back({bytes, bytes.begin, 0, 0, how, take_all(*stamp, bytes, how == How::write)});
  }
  return stamp;
}

void AccessList::add(const ArgumentSlot& slot, const KernelArgument& argument) {
  Stamp* stamp = table_->stamp_at(argument.address);
  stamp != nullptr && !stamp->has(Stamp::kPool) ? add(slot, argument, *stamp) : add_unowned(slot, argument);
}

void AccessList::add(const ArgumentSlot& slot, const KernelArgument& argument, Stamp& stamp) {
  const Address address = argument.address;
  MemoryAccess access{stamp.range(), address, 0, argument.slot, slot.how};
  if (access.is_known())
    access.bytes = {address, address + std::min(argument.size, access.bytes.end - address)};
  if (!all_.empty() && may_be_end_of(all_.back(), slot, address, stamp)) access.how = How::hint;
  access.traits = take(stamp, access.may_write(), slot.may_be_output && access.how != How::hint);
  all_.push_back(access);
}

const Stamp* AccessList::add(const Transfer& transfer, Side side) {
  const Endpoint& endpoint = transfer[side];
  const Extent& extent = transfer.extent;
  const How how = side == Side::source ? How::read : How::write;
  if (!transfer.addresses(side) || extent.empty()) return nullptr;
  if (extent.linear() && endpoint.offset == Offset{}) return add(Range::of(endpoint.base, extent.width), how);
  if (!is_ordered(endpoint, extent)) return nullptr;
  const Bounds bounds = bounds_of(endpoint, extent);
  if (bounds.end.overflowed()) return nullptr;
  const Range bytes{bounds.first.saturated(), bounds.end.saturated()};
  const size_t count = all_.size();
  const Stamp* stamp = add(bytes, how);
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

// A null pointer and a host one are kept for the day of a fault.
void AccessList::add_unowned(const ArgumentSlot& slot, const KernelArgument& argument) {
  const Address address = argument.address;
  const bool in_struct = slot.role >= Role::small_struct;
  const bool near = table_->may_hold(address);
  if (!near && (address < kLowestPointer ? in_struct || address != 0 : slot.role == Role::large_struct))
    return;
  MemoryAccess access{{address, address}, address, 0, argument.slot, How::hint};
  if (Stamp* pool = near ? table_->stamp_at(address) : nullptr) {
    access.how = slot.how <= How::write ? slot.how : How::hint;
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
    if (stamp != nullptr) stamp->join(own_, access.may_write());
  }
}

}  // namespace memguard
