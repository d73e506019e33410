#include "analysis/order/appender.h"

namespace memguard {

Stamp* Appender::take(const Table& table, StreamSet own, Address address, How how) {
  Stamp* stamp = table.stamp_at(address);
  const bool writes = how != How::read && how != How::const_pointer;
  if (stamp == nullptr || stamp->has(Stamp::kPool | Stamp::kHost | Stamp::kManaged) ||
      (stamp->rivals_of(writes) & ~own) != 0)
    return nullptr;
  stamp->join(own, writes);
  return stamp;
}

void Appender::undo(const Table& table, std::span<const MemoryAccess> accesses) {
  for (const MemoryAccess& access : accesses) {
    Stamp* stamp = access.has(MemoryAccess::kFirstUse) ? table.stamp_at(access.address) : nullptr;
    if (stamp != nullptr) stamp->flags = stamp->flags | Stamp::kUnused;
  }
}

}  // namespace memguard
