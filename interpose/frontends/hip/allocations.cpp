// The entry points that allocate, register, share, free and reset.
#include "interpose/engine/tracker.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

constexpr EnumSet<Kind> kAllocations{Kind::plain, Kind::pitched, Kind::managed, Kind::pool, Kind::pinned};

// A reset ends a device's own memory. Pinned and managed memory outlive it.
void place(Record& record, const void* address, int device) {
  record.address = address_of(address);
  if (is_host(record.kind) || record.kind == Kind::managed) return;
  record.device = static_cast<int16_t>(device);
  record.context = context_of(device);
}

template <Kind kKind, class... Flags>
Status allocate(const Route& call, void** out, size_t size, Flags... flags) {
  if (size == 0) return call(out, size, flags...);
  Tracker tracker(call);
  return tracker.made(call(out, size, flags...), {.size = size, .kind = kKind},
                      [&](Record& record) { place(record, *out, current_device()); });
}

// Some flags give host memory, and a pool may be another device's, so these ask.
void place_by_asking(Record& record, Backend& backend, const void* address) {
  const Located located = backend.questions.locate(address_of(address));
  if (located.what == Place::What::pinned) record.kind = Kind::pinned;
  place(record, address, located.device);
}

Status allocate_with_flags(const Route& call, void** out, size_t size, unsigned flags) {
  if (size == 0) return call(out, size, flags);
  Tracker tracker(call);
  return tracker.made(call(out, size, flags), {.size = size},
                      [&](Record& record) { place_by_asking(record, tracker.backend(), *out); });
}

// Under capture an allocation or a free is a graph node, and changes nothing yet.
bool is_captured(StreamHandle stream) { return capture_of({address_of(stream), false}).has_value(); }

template <class... Pool>
struct FromPool {
  static Status allocate(const Route& call, void** out, size_t size, Pool... pool, StreamHandle stream) {
    if (size == 0) return call(out, size, pool..., stream);
    Tracker tracker(call);
    return tracker.made(call(out, size, pool..., stream), {.size = size, .kind = Kind::pool},
                        [&](Record& record) {
                          if (!is_captured(stream)) return place_by_asking(record, tracker.backend(), *out);
                          // The runtime denies the address until the graph runs, and it may have been a freed
                          // allocation's.
                          record = {.address = address_of(*out), .size = size, .kind = Kind::external};
                        });
  }
};

Status made_rows(Tracker& tracker, Status status, Size width, Size rows, void* const* address,
                 const size_t* pitch) {
  if (width == 0 || rows == 0) return status;
  return tracker.made(status,
                      {.size = (Checked(width) * rows).saturated(), .width = width, .kind = Kind::pitched},
                      [&](Record& record) {
                        place(record, *address, current_device());
                        record.pitch = *pitch;
                        record.size = *pitch * rows;
                      });
}

template <class... ElementSize>
Status allocate_pitched(const Route& call, void** out, size_t* pitch, size_t width, size_t height,
                        ElementSize... element) {
  Tracker tracker(call);
  return made_rows(tracker, call(out, pitch, width, height, element...), width, height, out, pitch);
}

Status allocate_3d(const Route& call, PitchedPointer* out, Size3 size) {
  if (out == nullptr) return call(out, size);
  Tracker tracker(call);
  return made_rows(tracker, call(out, size), size.width, (Checked(size.height) * size.depth).saturated(),
                   &out->pointer, &out->pitch);
}

Status register_host(const Route& call, void* address, size_t size, unsigned flags) {
  Tracker tracker(call);
  return tracker.made(call(address, size, flags),
                      {.address = address_of(address), .size = size, .kind = Kind::registration},
                      [](Record&) {});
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
Status free_any(const Route& call, void* pointer) { return release(call, pointer, kAllocations); }
Status unregister_host(const Route& call, void* pointer) {
  return release(call, pointer, {Kind::registration});
}
Status close_import(const Route& call, void* pointer) { return release(call, pointer, {Kind::import}); }

Status free_in_stream(const Route& call, void* pointer, StreamHandle stream) {
  return Tracker(call).free({address_of(pointer), kAllocations}, [&] { return call(pointer, stream); },
                            {address_of(stream), false});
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
    place(record, pointer_to(located.range.begin), located.device);
    record.size = located.range.size();
  });
}

}  // namespace

MEMGUARD_HIP_ENTRY(hipMalloc, allocate<Kind::plain>);
MEMGUARD_HIP_ENTRY(hipExtMallocWithFlags, allocate_with_flags);
MEMGUARD_HIP_ENTRY(hipMallocManaged, allocate<Kind::managed, unsigned>);
MEMGUARD_HIP_ENTRY(hipMallocPitch, allocate_pitched<>);
MEMGUARD_HIP_ENTRY(hipMemAllocPitch, allocate_pitched<unsigned>);
MEMGUARD_HIP_ENTRY(hipMalloc3D, allocate_3d);
MEMGUARD_HIP_ENTRY(hipMallocAsync, FromPool<>::allocate);
MEMGUARD_HIP_ENTRY(hipMallocFromPoolAsync, FromPool<void*>::allocate);
MEMGUARD_HIP_ENTRY(hipHostMalloc, allocate<Kind::pinned, unsigned>);
MEMGUARD_HIP_ENTRY(hipHostAlloc, allocate<Kind::pinned, unsigned>);
MEMGUARD_HIP_ENTRY(hipMallocHost, allocate<Kind::pinned>);
MEMGUARD_HIP_ENTRY(hipMemAllocHost, allocate<Kind::pinned>);
MEMGUARD_HIP_ENTRY(hipHostRegister, register_host);
MEMGUARD_HIP_ENTRY(hipFree, free_any);
MEMGUARD_HIP_ENTRY(hipHostFree, free_any);
MEMGUARD_HIP_ENTRY(hipFreeHost, free_any);
MEMGUARD_HIP_ENTRY(hipFreeAsync, free_in_stream);
MEMGUARD_HIP_ENTRY(hipHostUnregister, unregister_host);
MEMGUARD_HIP_ENTRY(hipDeviceReset, reset);
MEMGUARD_HIP_ENTRY(hipIpcGetMemHandle, export_memory);
MEMGUARD_HIP_ENTRY(hipIpcOpenMemHandle, import_memory);
MEMGUARD_HIP_ENTRY(hipIpcCloseMemHandle, close_import);

}  // namespace memguard::hip
