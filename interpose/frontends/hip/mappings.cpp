// The entry points for reservations, physical handles, mappings and their rights.
#include "interpose/engine/tracker.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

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
  return Tracker(call).free({address_of(base), {Kind::reservation}, size}, [&] { return call(base, size); });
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
  return Tracker(call).free({address_of(handle), {Kind::handle}}, [&] { return call(handle); });
}

Status map(const Route& call, void* base, size_t size, size_t offset, MemoryHandle handle,
           unsigned long long flags) {
  Tracker tracker(call);
  return tracker.mapped(call(base, size, offset, handle, flags), Range::of(address_of(base), size),
                        address_of(handle), offset);
}

Status unmap(const Route& call, void* base, size_t size) {
  return Tracker(call).unmap(Range::of(address_of(base), size), [&] { return call(base, size); });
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
