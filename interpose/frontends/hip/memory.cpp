// The entry points that allocate, register, map, share, free and reset.
#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/common/memory_calls.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

// A reset ends a device's own memory. Pinned and managed memory outlive it.
void put_on(Record& record, FunctionRef<int()> device) {
  if (is_host(record.kind) || record.kind == Kind::managed) return;
  record.device = static_cast<int16_t>(device());
  record.context = context_of(record.device);
}

int device_at(const Location& location) {
  return location.type == Location::kDevice ? location.id : kNoDevice;
}

struct Api {
  using Pointer = void*;
  using StreamType = StreamHandle;
  using Physical = MemoryHandle;
  using Properties = void;
  using ShareableAs = int;
  using Right = AccessRequest;
  static constexpr bool kAllowsEmpty = true;
  static constexpr EnumSet<Kind> kAllocations{Kind::plain, Kind::pitched, Kind::managed, Kind::pool,
                                              Kind::pinned};

  static void place(const Tracker&, Record& record, Address address) {
    record.address = address;
    put_on(record, [] { return current_device(); });
  }
  // A pool may be another device's, and some flags give host memory, so this asks.
  static void place_in_pool(const Tracker& tracker, Record& record, bool = false) {
    const Located located = tracker.backend().questions.locate(record.address);
    if (located.what == Place::What::pinned) record.kind = Kind::pinned;
    put_on(record, [&] { return located.device; });
  }
  // The layout changed somewhere between 5.2 and 5.7. Without a device, the engine asks the runtime when it
  // needs one.
  static int device_in(const void* properties) {
    const Version release = version();
    if (!layouts_are_known() || (release.at_least(5, 3) && !release.at_least(5, 7))) return kNoDevice;
    return device_at(release.at_least(5, 7)
                         ? static_cast<const HandleProperties*>(properties)->location
                         : static_cast<const HandlePropertiesRocm52*>(properties)->location);
  }
  static int device_of(const Tracker&, Physical handle) {
    std::array<uint64_t, 16> properties{};  // room for every release's layout
    return real::hipMemGetAllocationPropertiesFromHandle(properties.data(), handle) == kSuccess
               ? device_in(properties.data())
               : kNoDevice;
  }
  static void grant(const Right& right, Tracker::Grant grant) {
    if (!layouts_are_known()) return grant(~DeviceMask{0}, Access::write);
    grant(mask_of(device_at(right.location)), right.flags == Right::kReadWrite ? Access::write
                                              : right.flags == Right::kRead    ? Access::read
                                                                               : Access::none);
  }
};
using Calls = MemoryCalls<Api>;

Status allocate_with_flags(const Route& call, void** out, size_t size, unsigned flags) {
  if (size == 0) return call(out, size, flags);
  Tracker tracker(call);
  return tracker.made(call(out, size, flags), {.size = size}, [&](Record& record) {
    record.address = address_of(*out);
    Api::place_in_pool(tracker, record);
  });
}

Status allocate_3d(const Route& call, PitchedPointer* out, Size3 size) {
  if (out == nullptr) return call(out, size);
  Tracker tracker(call);
  return Calls::made_rows(tracker, call(out, size), size.width,
                          (Checked(size.height) * size.depth).saturated(), &out->pointer, &out->pitch);
}

// HIP takes any pointer into a range for the whole of it.
Address start_of_range(const Tracker& tracker, const void* pointer) {
  const Address address = address_of(pointer);
  if (!tracker) return address;
  const Table::Entry entry = tracker.thread().table->sight(address).entry;
  return (entry.flags & flag::kLive) != 0 && entry.range.contains(address) ? entry.range.begin : address;
}

Status release(const Route& call, void* pointer, EnumSet<Kind> kinds) {
  Tracker tracker(call);
  return tracker.free({address_of(pointer), kinds, 0, start_of_range(tracker, pointer)},
                      [&] { return call(pointer); });
}

// The three calls that free are one call inside the runtime.
Status free_any(const Route& call, void* pointer) { return release(call, pointer, Api::kAllocations); }
Status unregister_host(const Route& call, void* pointer) {
  return release(call, pointer, {Kind::registration});
}
Status close_import(const Route& call, void* pointer) { return release(call, pointer, {Kind::import}); }

// Later releases of ROCm 7 wait for the devices first.
Status unmap(const Route& call, void* base, size_t size) {
  if (version().at_least(7)) StreamCall(call).lose_order(0);
  return Calls::unmap(call, base, size);
}

Status reset(const Route& call) {
  Tracker tracker(call);
  return tracker.context_ended(call(), [] { return context_of(current_device()); });
}

// Only the start of a handle names the memory. The rest holds an offset, and bytes that the runtime never
// sets.
std::span<const std::byte> identity_of(const IpcHandle& handle) {
  return std::as_bytes(std::span(handle.bytes).first<32>());
}

Status export_memory(const Route& call, IpcHandle* out, void* pointer) {
  if (out == nullptr) return call(out, pointer);
  Tracker tracker(call);
  return tracker.exported(call(out, pointer), start_of_range(tracker, pointer), identity_of(*out));
}

Status import_memory(const Route& call, void** out, IpcHandle handle, unsigned flags) {
  Tracker tracker(call);
  const Status status = call(out, handle, flags);
  Located located;
  tracker.on_success(status, [&](Table&) { located = tracker.backend().questions.locate(address_of(*out)); });
  if (located.answer != Located::Answer::present) return status;
  return tracker.imported(status, identity_of(handle), [&](Record& record) {
    record.address = located.range.begin;
    put_on(record, [&] { return located.device; });
    record.size = located.range.size();
  });
}

}  // namespace

#include "interpose/frontends/hip/memory.inc"

}  // namespace memguard::hip
