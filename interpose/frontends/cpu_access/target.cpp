#include "interpose/frontends/cpu_access/target.h"

#include <sched.h>

namespace memguard::cpu_access {
namespace {

using What = CpuAccess::What;

std::optional<Table::View> view_of(const Table& table, bool may_wait) {
  if (may_wait) return table.view();
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt, sched_yield()) {
    if (std::optional<Table::View> view = table.try_view()) return view;
  }
  return std::nullopt;
}

bool is_aliased(const Table::View& table, const Record& record) {
  if (record.shared != 0 || record.kind != Kind::mapping) return record.shared != 0;
  const Record* handle = table.handle(record.handle);
  bool aliased = handle != nullptr && handle->shared != 0;
  table.each_live([&](const Record& other) {
    aliased = aliased || (other.kind == Kind::mapping && other.handle == record.handle && &other != &record);
  });
  return aliased;
}

}  // namespace

std::optional<Target> target_of(const Table& table, const Fault& fault, bool may_wait) {
  const std::optional<Table::View> view = view_of(table, may_wait);
  if (!view) return std::nullopt;
  const Address address = fault.address;
  const Record* record = view->at(address);
  if (record != nullptr && !is_device_memory(*record)) return std::nullopt;
  if (record != nullptr && record->live())
    return Target{What::within, *record, true, is_aliased(*view, *record)};

  // Drivers take whole granules from the host, so the rest of a live range's granule is theirs too.
  const Record* nearest = view->nearest(address);
  const Range granule = Range::of(address - address % GranuleBitmap::kGranule, GranuleBitmap::kGranule);
  const bool beside =
      nearest != nullptr && is_device_memory(*nearest) && nearest->range().intersects(granule);
  const Record* reservation = view->reservation_at(address);
  // HIP's granules are smaller, so only the same page is proof.
  const bool close = beside && nearest->range().intersects(Range::of(address - address % 4096, 4096));
  const bool certain = close || reservation != nullptr;
  if (record != nullptr) return Target{What::ended, *record, certain || fault.unmapped};
  if (reservation != nullptr) return Target{What::reserved, *reservation};
  return beside ? std::optional(Target{What::beside, *nearest, certain}) : std::nullopt;
}

}  // namespace memguard::cpu_access
