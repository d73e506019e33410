// stale-argument, kernel-overrun, and the rules of order.
#include "analysis/checks/checks.h"
#include "analysis/order/kernels/stale.h"
#include "analysis/order/schedule.h"

namespace memguard::check {

Found stale_argument(const Subject& subject, Side) {
  return subject.use.pointer ? stale_pointer(subject.table.view(), subject.use) : std::nullopt;
}

// The schedule has found it.
Found hazard(const Subject& subject, Side) {
  const Hazard& found = **subject.operation.as<const Hazard*>();
  return Verdict{.rule = rule_of(found.cause),
                 .cause = found.cause,
                 .address = found.later.access.address,
                 .repairable = found.cause != Cause::source_changed};
}

Found changed_zone(const Subject&, Side) { return Verdict{Rule::kernel_overrun, Cause::zone_changed}; }

}  // namespace memguard::check
