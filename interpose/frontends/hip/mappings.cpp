// The entry points for reservations, physical handles, mappings and their rights.
#include "interpose/engine/tracker.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

// Ending one of these twice crashes the runtime, so it is judged before the call. True if the call is
// refused.
bool refuses_second_ending(Tracker& tracker, const Route& call, Rule rule, FunctionRef<bool()> has_ended,
                           FunctionRef<void(Finding&, const Table::View&)> explain) {
  if (!tracker) return false;
  bool refused = false;
  Runtime& runtime = tracker.runtime();
  shielded(runtime, [&] {
    if (!has_ended()) return;
    CallSite site(tracker.thread(), call.name);
    refused = runtime.reporter.action_for(rule, site) == Action::refuse;
    if (refused) disturb_last_error();
    runtime.reporter.report(
        rule, refused ? Outcome::refused : Outcome::reported, site, [&](Finding& finding) {
          explain(finding, runtime.table.view());
          if (refused) finding.result = kInvalidValue;
          finding.conclude(refused
                               ? "Refused with error 1 (hipErrorInvalidValue), since the runtime would crash."
                               : "Forwarded unchanged.");
        });
  });
  return refused;
}

bool refuses_second_free(Tracker& tracker, const Route& call, const FreeCall& free,
                         FunctionRef<bool(const Table::View&)> has_ended) {
  return refuses_second_ending(
      tracker, call, Rule::bad_free, [&] { return has_ended(tracker.runtime().table.view()); },
      [&](Finding& finding, const Table::View& table) {
        explain_bad_free(finding, table, Vendor::hip, free);
      });
}

Status reserve(const Route& call, void** out, size_t size, size_t alignment, void* wanted,
               unsigned long long flags) {
  Tracker tracker(call);
  const Status status = call(out, size, alignment, wanted, flags);
  // ROCm 5.2 reports success and reserves nothing.
  if (status == 0 && *out == nullptr) return status;
  return tracker.made(status, {.size = size, .kind = Kind::reservation},
                      [&](Record& record) { record.address = address_of(*out); });
}

Status free_reservation(const Route& call, void* base, size_t size) {
  Tracker tracker(call);
  const FreeCall free{address_of(base), {Kind::reservation}, size};
  const auto has_ended = [&](const Table::View& table) {
    if (table.reservation_at(free.address) != nullptr) return false;
    const std::vector<Record> ended = table.ended_in(Range::of(free.address, 1), 1);
    return !ended.empty() && ended[0].kind == Kind::reservation && ended[0].state == State::freed;
  };
  return refuses_second_free(tracker, call, free, has_ended) ? kInvalidValue
                                                             : tracker.freed(call(base, size), free);
}

// The layout changed somewhere between 5.2 and 5.7. Without a device, the engine asks the runtime when it
// needs one.
int device_in(const void* properties) {
  const Version release = version();
  if (!layouts_are_known() || (release.at_least(5, 3) && !release.at_least(5, 7))) return kNoDevice;
  const Location& location = release.at_least(5, 7)
                                 ? static_cast<const HandleProperties*>(properties)->location
                                 : static_cast<const HandlePropertiesRocm52*>(properties)->location;
  return location.type == Location::kDevice ? location.id : kNoDevice;
}

Status create(const Route& call, MemoryHandle* out, size_t size, const void* properties,
              unsigned long long flags) {
  Tracker tracker(call);
  return tracker.made(call(out, size, properties, flags), {.size = size, .kind = Kind::handle},
                      [&](Record& record) {
                        record.address = address_of(*out);
                        record.device = static_cast<int16_t>(device_in(properties));
                      });
}

Status import_handle(const Route& call, MemoryHandle* out, void* shareable, int type) {
  Tracker tracker(call);
  return tracker.made(call(out, shareable, type), {.kind = Kind::handle, .shared = 1},
                      [&](Record& record) { record.address = address_of(*out); });
}

Status export_handle(const Route& call, void* out, MemoryHandle handle, int type, unsigned long long flags) {
  Tracker tracker(call);
  return tracker.on_success(call(out, handle, type, flags),
                            [&](Table& table) { table.share_handle(address_of(handle)); });
}

Status retain(const Route& call, MemoryHandle* out, void* mapped_at) {
  Tracker tracker(call);
  return tracker.handle_retained(call(out, mapped_at), address_of(mapped_at),
                                 [&] { return address_of(*out); });
}

Status release(const Route& call, MemoryHandle handle) {
  Tracker tracker(call);
  const FreeCall free{address_of(handle), {Kind::handle}};
  const auto has_ended = [&](const Table::View& table) {
    const Record* known = table.handle(free.address);
    return known != nullptr && !known->live();
  };
  return refuses_second_free(tracker, call, free, has_ended) ? kInvalidValue
                                                             : tracker.freed(call(handle), free);
}

Status map(const Route& call, void* base, size_t size, size_t offset, MemoryHandle handle,
           unsigned long long flags) {
  Tracker tracker(call);
  return tracker.mapped(call(base, size, offset, handle, flags), Range::of(address_of(base), size),
                        address_of(handle), offset);
}

Status unmap(const Route& call, void* base, size_t size) {
  Tracker tracker(call);
  const Range range = Range::of(address_of(base), size);
  const auto has_ended = [&] {
    const bool known = (tracker.runtime().table.sight(range.begin).entry.flags & flag::kLive) != 0;
    return base != nullptr && !known &&
           tracker.backend().locate(range.begin).answer == Backend::Located::Answer::absent;
  };
  const auto explain = [&](Finding& finding, const Table::View& table) {
    explain_bad_mapping(finding, table, Vendor::hip, {MappingCall::What::unmap, range});
  };
  return refuses_second_ending(tracker, call, Rule::bad_mapping, has_ended, explain)
             ? kInvalidValue
             : tracker.unmapped(call(base, size), range);
}

Status set_access(const Route& call, void* base, size_t size, const AccessRequest* requests, size_t count) {
  Tracker tracker(call);
  return tracker.access_set(
      call(base, size, requests, count), Range::of(address_of(base), size), [&](Tracker::Grant grant) {
        if (!layouts_are_known()) return grant(~DeviceMask{0}, Access::write);
        for (const AccessRequest& request : std::span(requests, count)) {
          const Access access = request.flags == AccessRequest::kReadWrite ? Access::write
                                : request.flags == AccessRequest::kRead    ? Access::read
                                                                           : Access::none;
          grant(mask_of(request.location.type == Location::kDevice ? request.location.id : kNoDevice),
                access);
        }
      });
}

}  // namespace

MEMGUARD_HIP_ENTRY(hipMemAddressReserve, reserve);
MEMGUARD_HIP_ENTRY(hipMemAddressFree, free_reservation);
MEMGUARD_HIP_ENTRY(hipMemCreate, create);
MEMGUARD_HIP_ENTRY(hipMemImportFromShareableHandle, import_handle);
MEMGUARD_HIP_ENTRY(hipMemExportToShareableHandle, export_handle);
MEMGUARD_HIP_ENTRY(hipMemRetainAllocationHandle, retain);
MEMGUARD_HIP_ENTRY(hipMemRelease, release);
MEMGUARD_HIP_ENTRY(hipMemMap, map);
MEMGUARD_HIP_ENTRY(hipMemUnmap, unmap);
MEMGUARD_HIP_ENTRY(hipMemSetAccess, set_access);

}  // namespace memguard::hip
