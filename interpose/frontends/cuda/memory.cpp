// The entry points that make, share and end memory.
#include "interpose/engine/tracker.h"
#include "interpose/frontends/cuda/backend.h"

namespace memguard::cuda {
namespace {

using PhysicalHandle = CUmemGenericAllocationHandle;

CudaQuestions& ask(const Tracker& tracker) { return Cuda::of(tracker.runtime()).questions; }

// For memory that ends with the current context.
void in_context(const Tracker& tracker, Record& record, Address address) {
  CudaQuestions& questions = ask(tracker);
  record.address = address;
  record.context = questions.current_context();
  record.device = static_cast<int16_t>(questions.current_device());
}

void as_located(const Tracker& tracker, Record& record) {
  const Located located = ask(tracker).locate(record.address);
  record.device = static_cast<int16_t>(located.what == Place::What::device ? located.device : kNoDevice);
  if (record.size == 0 && located.range.contains(record.address))
    record.size = located.range.end - record.address;
}

Address value_of(CUdeviceptr pointer) { return pointer; }
Address value_of(const void* pointer) { return address_of(pointer); }

template <Kind kKind, class Pointer, class... Flags>
Status allocate(const Route& call, Pointer* pointer, size_t size, Flags... flags) {
  Tracker tracker(call);
  return tracker.made(call(pointer, size, flags...), {.size = size, .kind = kKind},
                      [&](Record& record) { in_context(tracker, record, value_of(*pointer)); });
}

Status allocate_pitched(const Route& call, CUdeviceptr* pointer, size_t* pitch, size_t width, size_t height,
                        unsigned element) {
  Tracker tracker(call);
  const Record asked{.size = (Checked(width) * height).saturated(), .width = width, .kind = Kind::pitched};
  return tracker.made(call(pointer, pitch, width, height, element), asked, [&](Record& record) {
    in_context(tracker, record, *pointer);
    record.pitch = *pitch;
    record.size = *pitch * height;
  });
}

// Under capture it is a node of the graph, which owns the memory and decides when it exists.
void from_pool(const Tracker& tracker, const Route& call, Record& record, Address address, CUstream stream,
               bool own_pool) {
  CudaQuestions& questions = ask(tracker);
  record.address = address;
  if (questions.is_capturing({address_of(stream), false, call.per_thread})) {
    record.kind = Kind::external;
  } else if (own_pool || questions.device_count() != 1) {
    as_located(tracker, record);
  } else {
    record.device = 0;
  }
}

Status allocate_async(const Route& call, CUdeviceptr* pointer, size_t size, CUstream stream) {
  Tracker tracker(call);
  return tracker.made(call(pointer, size, stream), {.size = size, .kind = Kind::pool},
                      [&](Record& record) { from_pool(tracker, call, record, *pointer, stream, false); });
}

Status allocate_from_pool(const Route& call, CUdeviceptr* pointer, size_t size, CUmemoryPool pool,
                          CUstream stream) {
  Tracker tracker(call);
  return tracker.made(call(pointer, size, pool, stream), {.size = size, .kind = Kind::pool},
                      [&](Record& record) { from_pool(tracker, call, record, *pointer, stream, true); });
}

Status register_host(const Route& call, void* pointer, size_t size, unsigned flags) {
  Tracker tracker(call);
  return tracker.made(call(pointer, size, flags),
                      {.address = address_of(pointer), .size = size, .kind = Kind::registration},
                      [&](Record& record) { in_context(tracker, record, record.address); });
}

template <class Pointer, Kind... kOwnKinds>
Status free_memory(const Route& call, Pointer pointer) {
  return Tracker(call).free({value_of(pointer), {kOwnKinds...}}, [&] { return call(pointer); });
}

Status free_async(const Route& call, CUdeviceptr pointer, CUstream stream) {
  return Tracker(call).free({pointer, {Kind::plain, Kind::pitched, Kind::managed, Kind::pool}},
                            [&] { return call(pointer, stream); },
                            {address_of(stream), false, call.per_thread});
}

Status reserve(const Route& call, CUdeviceptr* pointer, size_t size, size_t alignment, CUdeviceptr wanted,
               unsigned long long flags) {
  Tracker tracker(call);
  return tracker.made(call(pointer, size, alignment, wanted, flags),
                      {.size = size, .kind = Kind::reservation},
                      [&](Record& record) { record.address = *pointer; });
}

Status free_reservation(const Route& call, CUdeviceptr pointer, size_t size) {
  return Tracker(call).free({pointer, {Kind::reservation}, size}, [&] { return call(pointer, size); });
}

int16_t device_at(const CUmemLocation& location) {
  return static_cast<int16_t>(location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : kNoDevice);
}

Status create_handle(const Route& call, PhysicalHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  Tracker tracker(call);
  return tracker.made(call(handle, size, properties, flags), {.size = size, .kind = Kind::handle},
                      [&](Record& record) {
                        record.address = *handle;
                        record.device = device_at(properties->location);
                      });
}

Status import_handle(const Route& call, PhysicalHandle* handle, void* shareable,
                     CUmemAllocationHandleType type) {
  Tracker tracker(call);
  return tracker.made(
      call(handle, shareable, type), {.kind = Kind::handle, .shared = 1}, [&](Record& record) {
        CUmemAllocationProp properties{};
        record.address = *handle;
        if (ask(tracker).driver.cuMemGetAllocationPropertiesFromHandle(&properties, *handle) == CUDA_SUCCESS)
          record.device = device_at(properties.location);
      });
}

Status export_handle(const Route& call, void* shareable, PhysicalHandle handle,
                     CUmemAllocationHandleType type, unsigned long long flags) {
  Tracker tracker(call);
  return tracker.on_success(call(shareable, handle, type, flags),
                            [&](Table& table) { table.share_handle(handle); });
}

Status retain_handle(const Route& call, PhysicalHandle* handle, void* address) {
  Tracker tracker(call);
  return tracker.handle_retained(call(handle, address), address_of(address),
                                 [&] { return uint64_t{*handle}; });
}

Status release_handle(const Route& call, PhysicalHandle handle) {
  return Tracker(call).free({handle, {Kind::handle}}, [&] { return call(handle); });
}

Status map(const Route& call, CUdeviceptr pointer, size_t size, size_t offset, PhysicalHandle handle,
           unsigned long long flags) {
  Tracker tracker(call);
  return tracker.mapped(call(pointer, size, offset, handle, flags), Range::of(pointer, size), handle, offset);
}

Status unmap(const Route& call, CUdeviceptr pointer, size_t size) {
  return Tracker(call).unmap(Range::of(pointer, size), [&] { return call(pointer, size); });
}

Status set_access(const Route& call, CUdeviceptr pointer, size_t size, const CUmemAccessDesc* rights,
                  size_t count) {
  Tracker tracker(call);
  return tracker.access_set(call(pointer, size, rights, count), Range::of(pointer, size),
                            [&](Tracker::Grant grant) {
                              for (const CUmemAccessDesc& right : std::span(rights, count)) {
                                grant(mask_of(device_at(right.location)),
                                      right.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE   ? Access::none
                                      : right.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? Access::read
                                                                                     : Access::write);
                              }
                            });
}

Status ipc_export(const Route& call, CUipcMemHandle* handle, CUdeviceptr pointer) {
  Tracker tracker(call);
  return tracker.exported(call(handle, pointer), pointer,
                          std::as_bytes(std::span(handle, handle != nullptr ? 1 : 0)));
}

Status ipc_import(const Route& call, CUdeviceptr* pointer, CUipcMemHandle handle, unsigned flags) {
  Tracker tracker(call);
  return tracker.imported(call(pointer, handle, flags), std::as_bytes(std::span(&handle, 1)),
                          [&](Record& record) {
                            in_context(tracker, record, *pointer);
                            as_located(tracker, record);
                          });
}

Status pool_export(const Route& call, CUmemPoolPtrExportData* data, CUdeviceptr pointer) {
  Tracker tracker(call);
  return tracker.exported(call(data, pointer), pointer,
                          std::as_bytes(std::span(data, data != nullptr ? 1 : 0)));
}

Status pool_import(const Route& call, CUdeviceptr* pointer, CUmemoryPool pool, CUmemPoolPtrExportData* data) {
  Tracker tracker(call);
  return tracker.imported(call(pointer, pool, data), std::as_bytes(std::span(data, data != nullptr ? 1 : 0)),
                          [&](Record& record) {
                            record.address = *pointer;
                            as_located(tracker, record);
                          });
}

Status export_range(const Route& call, void* handle, CUdeviceptr pointer, size_t size,
                    CUmemRangeHandleType type, unsigned long long flags) {
  Tracker tracker(call);
  return tracker.on_success(call(handle, pointer, size, type, flags),
                            [&](Table& table) { table.mark_written(Range::of(pointer, size)); });
}

Status destroy_context(const Route& call, CUcontext context) {
  Tracker tracker(call);
  return tracker.context_ended(call(context), [&] { return address_of(context); });
}

// A release ends the context only if it is the last, and only the driver has counted them all.
template <bool kReset>
Status end_primary_context(const Route& call, CUdevice device) {
  Tracker tracker(call);
  Handle context = 0;
  if (tracker) shielded(tracker.runtime(), [&] { context = ask(tracker).primary_context(device); });
  return tracker.context_ended(
      call(device), [&] { return kReset || ask(tracker).primary_context(device) == 0 ? context : 0; });
}

}  // namespace

CUDA_ENTRY(cuMemAlloc_v2, allocate<Kind::plain, CUdeviceptr>);
CUDA_ENTRY(cuMemAllocManaged, allocate<Kind::managed, CUdeviceptr, unsigned>);
CUDA_ENTRY(cuMemAllocHost_v2, allocate<Kind::pinned, void*>);
CUDA_ENTRY(cuMemHostAlloc, allocate<Kind::pinned, void*, unsigned>);
CUDA_ENTRY(cuMemAllocPitch_v2, allocate_pitched);
CUDA_ENTRIES(cuMemAllocAsync, _ptsz, allocate_async);
CUDA_ENTRIES(cuMemAllocFromPoolAsync, _ptsz, allocate_from_pool);
CUDA_ENTRY(cuMemHostRegister, register_host);
CUDA_ENTRY(cuMemHostRegister_v2, register_host);
CUDA_ENTRY(cuMemFree_v2, free_memory<CUdeviceptr, Kind::plain, Kind::pitched, Kind::managed, Kind::pool>);
CUDA_ENTRY(cuMemFreeHost, free_memory<void*, Kind::pinned>);
CUDA_ENTRY(cuMemHostUnregister, free_memory<void*, Kind::registration>);
CUDA_ENTRY(cuIpcCloseMemHandle, free_memory<CUdeviceptr, Kind::import>);
CUDA_ENTRIES(cuMemFreeAsync, _ptsz, free_async);
CUDA_ENTRY(cuMemAddressReserve, reserve);
CUDA_ENTRY(cuMemAddressFree, free_reservation);
CUDA_ENTRY(cuMemCreate, create_handle);
CUDA_ENTRY(cuMemImportFromShareableHandle, import_handle);
CUDA_ENTRY(cuMemExportToShareableHandle, export_handle);
CUDA_ENTRY(cuMemRetainAllocationHandle, retain_handle);
CUDA_ENTRY(cuMemRelease, release_handle);
CUDA_ENTRY(cuMemMap, map);
CUDA_ENTRY(cuMemUnmap, unmap);
CUDA_ENTRY(cuMemSetAccess, set_access);
CUDA_ENTRY(cuIpcGetMemHandle, ipc_export);
CUDA_ENTRY(cuIpcOpenMemHandle, ipc_import);
CUDA_ENTRY(cuIpcOpenMemHandle_v2, ipc_import);
CUDA_ENTRY(cuMemPoolExportPointer, pool_export);
CUDA_ENTRY(cuMemPoolImportPointer, pool_import);
CUDA_ENTRY(cuMemGetHandleForAddressRange, export_range);
CUDA_ENTRY(cuCtxDestroy, destroy_context);
CUDA_ENTRY(cuCtxDestroy_v2, destroy_context);
CUDA_ENTRY(cuDevicePrimaryCtxReset, end_primary_context<true>);
CUDA_ENTRY(cuDevicePrimaryCtxReset_v2, end_primary_context<true>);
CUDA_ENTRY(cuDevicePrimaryCtxRelease, end_primary_context<false>);
CUDA_ENTRY(cuDevicePrimaryCtxRelease_v2, end_primary_context<false>);

}  // namespace memguard::cuda
