// The checks for operations that name no transfer: frees, mappings, the CPU's accesses, and plain failures.
#include "analysis/checks/checks.h"

namespace memguard::check {
namespace {

bool has_ended(const Table::View& table, const FreeCall& free) {
  if (free.kinds.contains(Kind::handle)) {
    const Record* handle = table.handle(free.address);
    return handle != nullptr && !handle->live();
  }
  if (!free.kinds.contains(Kind::reservation) || table.reservation_at(free.address) != nullptr) return false;
  const std::vector<Record> ended = table.ended_in(Range::of(free.address, 1), 1);
  return !ended.empty() && ended[0].kind == Kind::reservation && ended[0].state == State::freed;
}

// Libraries unregister a buffer in case it is registered, and accept the answer.
bool is_just_in_case(const Table::View& table, const FreeCall& free) {
  if (!free.kinds.contains(Kind::registration)) return false;
  if (const Record* live = table.live_at(free.address)) return live->kind != Kind::registration;
  const std::vector<Record> ended = table.ended_in(Range::of(free.address, 1), 1);
  return ended.empty() || ended[0].kind != Kind::registration || ended[0].address != free.address;
}

// Transports try to export whatever they are given, and take another way if that fails. A mapping is the
// exception: it looks like plain memory, and has a call of its own.
bool is_export_probe(const Table::View& table, const MappingCall& call) {
  if (call.what != MappingCall::What::ipc_export) return false;
  const Record* record = table.at(call.range.begin);
  return record == nullptr || (record->live() && record->kind != Kind::mapping);
}

}  // namespace

Found second_free(const Subject& subject, Side) {
  const FreeCall& free = *subject.operation.as<FreeCall>();
  if (!subject.vendor.predicts || !has_ended(subject.table.view(), free)) return std::nullopt;
  return Verdict{.rule = Rule::bad_free, .cause = Cause::freed_twice, .address = free.address, .fails = true};
}

Found second_unmap(const Subject& subject, Side) {
  const MappingCall& call = *subject.operation.as<MappingCall>();
  const Address base = call.range.begin;
  if (!subject.vendor.predicts || call.what != MappingCall::What::unmap || base == 0 ||
      (subject.table.sight(base).entry.flags & flag::kLive) != 0)
    return std::nullopt;
  return Verdict{.rule = Rule::bad_mapping, .cause = Cause::unmapped_twice, .address = base, .fails = true};
}

Found rejected_free(const Subject& subject, Side) {
  const FreeCall& free = *subject.operation.as<FreeCall>();
  // Habits that harm nothing.
  if (free.address == 0 || is_just_in_case(subject.table.view(), free)) return std::nullopt;
  return Verdict{Rule::bad_free, Cause::unexplained};
}

Found rejected_mapping(const Subject& subject, Side) {
  const MappingCall& call = *subject.operation.as<MappingCall>();
  if (is_export_probe(subject.table.view(), call)) return std::nullopt;
  return Verdict{Rule::bad_mapping, Cause::unexplained};
}

Found cpu_on_device(const Subject& subject, Side) {
  const CpuAccess& access = *subject.operation.as<CpuAccess>();
  if (access.what > CpuAccess::What::reserved) return std::nullopt;
  const bool overrun = is_allocation(access.record.kind) && access.whole.end > access.record.range().end;
  const Cause cause = access.forked                            ? Cause::cpu_after_fork
                      : access.what != CpuAccess::What::within ? Cause::cpu_outside
                      : overrun                                ? Cause::cpu_overrun
                                                               : Cause::cpu_on_device;
  return Verdict{
      .rule = Rule::host_access, .cause = cause, .repairable = cause == Cause::cpu_on_device, .fails = true};
}

Found cpu_out_of_bounds(const Subject& subject, Side) {
  const CpuAccess::What what = subject.operation.as<CpuAccess>()->what;
  if (what != CpuAccess::What::stray_store && what != CpuAccess::What::driver_crash) return std::nullopt;
  return Verdict{Rule::out_of_bounds,
                 what == CpuAccess::What::stray_store ? Cause::store_dropped : Cause::host_unreadable};
}

Found driver_error(const Subject& subject, Side) {
  const CpuAccess* access = subject.operation.as<CpuAccess>();
  if (access != nullptr && access->what != CpuAccess::What::lost_stores) return std::nullopt;
  return Verdict{Rule::driver_error, Cause::unexplained};
}

}  // namespace memguard::check
