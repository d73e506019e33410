#include "analysis/order/kernels/stale.h"

#include "analysis/order/kernels/kernel.h"

namespace memguard {

Use use_of(const Kernel* kernel, Address pointer, uint16_t slot) {
  return {.transfer = {.destination = {pointer, Claim::unified},
                       .source = {.claim = Claim::array},
                       .extent = {1}},
          .only = Side::destination,
          .pointer = Use::Pointer{kernel, slot}};
}

std::optional<Verdict> stale_pointer(const Table::View& table, const Use& use) {
  const auto& [kernel, slot, captured] = *use.pointer;
  const Address address = use.transfer.destination.base;
  if (kernel != nullptr && (kernel->may_be_given_stale() || kernel->slot(slot).role == Role::large_struct))
    return std::nullopt;
  if (captured)
    return Verdict{Rule::stale_argument, Cause::captured_block_ended, Side::destination, address, captured};
  const std::optional<Record> owner = table.owner_at(address);
  // A range that was ended unseen may have been anything, and a paged cache's base need not be mapped.
  if (kernel == nullptr || !owner || owner->live() || owner->state == State::replaced ||
      (owner->kind != Kind::block && table.is_partly_mapped(address)))
    return std::nullopt;
  // Padding beside a number may hold half of an old pointer.
  const ArgumentSlot& place = kernel->slot(slot);
  if (place.role == Role::small_struct && (address != owner->address || static_cast<uint32_t>(address) == 0))
    return std::nullopt;
  const std::optional<Record> before = place.role > Role::write ? table.owner_at(address - 1) : std::nullopt;
  if (before && before->live() && before->range().end == address) return std::nullopt;
  return Verdict{Rule::stale_argument, owner->kind == Kind::block ? Cause::block_ended : Cause::freed,
                 Side::destination, address, owner};
}

}  // namespace memguard
