// stale-argument, kernel-overrun, and the rules of order.
#include "analysis/checks/checks.h"
#include "analysis/order/schedule.h"

namespace memguard::check {

Found stale_argument(const Subject& subject, Side side) {
  const Use& use = subject.use;
  if (use.kernel == nullptr || use.kernel->may_be_given_stale()) return std::nullopt;
  const Address address = use.transfer[side].base;
  const Table::View table = subject.table.view();
  const Record* block = table.block_at(address);
  if (block != nullptr && !block->live() && !block->has(trait::kUnjudged))
    return Verdict{Rule::stale_argument, Cause::block_ended, side, address, *block};
  const Record* record = table.at(address);
  // A range that was ended unseen may have been anything.
  if (record == nullptr || record->live() || record->state == State::replaced) return std::nullopt;
  return Verdict{Rule::stale_argument, Cause::freed, side, address, *record};
}

// The schedule has found it, in the fast path.
Found hazard(const Subject& subject, Side) {
  const Hazard& found = **subject.operation.as<const Hazard*>();
  return Verdict{
      .rule = rule_of(found.cause), .cause = found.cause, .address = found.later.touch.bytes.begin};
}

Found changed_zone(const Subject&, Side) { return Verdict{Rule::kernel_overrun, Cause::zone_changed}; }

}  // namespace memguard::check
