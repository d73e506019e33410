#include "analysis/order/appender.h"

namespace memguard {

bool Appender::take(Bytes bytes, const ArgumentSlot& slot, uint16_t wanted) {
  const Address address = bytes.address;
  Stamp* stamp = table_.known_stamp_at(address);
  if (stamp == nullptr) {
    if (slot.how <= How::write || table_.may_hold(address)) return false;
    if (address >= kLowestPointer) return slot.role == Role::large_struct;
    // A null pointer is kept for the day of a fault. A number is not.
    if (address == 0 && slot.how != How::hint) *next_++ = {{}, 0, 0, slot.number, How::hint};
    return true;
  }
  const bool writes = MemoryAccess{.how = slot.how}.may_write();
  if (stamp->has(Stamp::kPool | Stamp::kHost | Stamp::kManaged) || (stamp->flags & wanted) != wanted ||
      (stamp->rivals_of(writes) & ~stream_.bit) != 0)
    return false;
  stamp->join(stream_.bit, writes);
  if (!note(*stamp, stamp->flags, address, bytes.size, slot)) return false;
  if (slot.how > How::write) next_[-1].bytes.begin = stamp->begin;
  return true;
}

// Gives the new blocks their first use back.
void Appender::undo() {
  for (const MemoryAccess& access : std::span(stream_.cursor(), next_)) {
    Stamp* stamp = access.has(MemoryAccess::kFirstUse) ? table_.known_stamp_at(access.address) : nullptr;
    if (stamp != nullptr) stamp->is_unused = true;
  }
  next_ = nullptr;
}

MemoryAccess* Appender::add_any(const Table& table, StreamState& stream, MemoryAccess* next, Bytes bytes,
                                const ArgumentSlot& slot, uint16_t wanted) noexcept {
  Appender appender(table, stream);
  appender.next_ = next;
  if (!appender.take(bytes, slot, wanted)) appender.undo();
  return appender.next_;
}

MemoryAccess* Appender::add_rest(const Table& table, StreamState& stream, MemoryAccess* next,
                                 const Kernel& kernel, size_t first, const void* const* listed) noexcept {
  Appender appender(table, stream);
  appender.next_ = next;
  const Size count = kernel.elements_of(listed);
  const auto take = [&](const ArgumentSlot& slot) {
    const void* parameter = listed[slot.parameter];
    return parameter != nullptr &&
           appender.take({Kernel::value_at<Address>(parameter, slot.within), count * slot.element}, slot, 0);
  };
  if (!std::ranges::all_of(std::span(kernel.slots()).subspan(first), take) ||
      (kernel.may_be_opaque() && !appender.has_address()))
    appender.undo();
  return appender.next_;
}

}  // namespace memguard
