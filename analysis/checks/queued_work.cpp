// stale-argument, the faults inside kernels, and the rules of order.
#include "analysis/checks/checks.h"
#include "analysis/inside/verdicts.h"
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

// The launch's answer has shown it.
Found kernel_access(const Subject& subject, Side) {
  const AccessFault& found = **subject.operation.as<const AccessFault*>();
  const Rule rule = found.cause == Cause::kernel_outside    ? Rule::kernel_overrun
                    : found.cause == Cause::kernel_on_freed ? Rule::use_after_free
                                                            : Rule::uninitialised_read;
  return Verdict{.rule = rule, .cause = found.cause, .address = found.bytes.begin, .repairable = false};
}

}  // namespace memguard::check
