// The entry points that make, share and end memory.
#include "interpose/frontends/common/memory_calls.h"
#include "interpose/frontends/cuda/backend.h"

namespace memguard::cuda {
namespace {

CudaQuestions& ask(const Tracker& tracker) { return Cuda::of(tracker.runtime()).questions; }

void as_located(const Tracker& tracker, Record& record) {
  const Located located = ask(tracker).locate(record.address);
  record.device = static_cast<int16_t>(located.what == Place::What::device ? located.device : kNoDevice);
  if (record.size == 0 && located.range.contains(record.address))
    record.size = located.range.end - record.address;
}

int device_at(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : kNoDevice;
}

struct Api {
  using Pointer = CUdeviceptr;
  using StreamType = CUstream;
  using Physical = CUmemGenericAllocationHandle;
  using Properties = CUmemAllocationProp;
  using ShareableAs = CUmemAllocationHandleType;
  using Right = CUmemAccessDesc;
  static constexpr bool kAllowsEmpty = false;
  static constexpr EnumSet<Kind> kAllocations{Kind::plain, Kind::pitched, Kind::managed, Kind::pool};

  // For memory that ends with the current context.
  static void place(const Tracker& tracker, Record& record, Address address) {
    CudaQuestions& questions = ask(tracker);
    record.address = address;
    record.context = questions.owner_of(questions.current_context());
    record.device = static_cast<int16_t>(questions.current_device());
  }
  static void place_in_pool(const Tracker& tracker, Record& record, bool own_pool) {
    if (own_pool || ask(tracker).device_count() != 1) return as_located(tracker, record);
    record.device = 0;
  }
  static int device_in(const Properties* properties) { return device_at(properties->location); }
  static int device_of(const Tracker& tracker, Physical handle) {
    Properties properties{};
    const CUresult result = ask(tracker).driver.cuMemGetAllocationPropertiesFromHandle(&properties, handle);
    return result == CUDA_SUCCESS ? device_in(&properties) : kNoDevice;
  }
  static void grant(const Right& right, Tracker::Grant grant) {
    grant(mask_of(device_at(right.location)), right.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE   ? Access::none
                                              : right.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? Access::read
                                                                                             : Access::write);
  }
};
using Calls = MemoryCalls<Api>;

template <class Pointer, Kind... kOwnKinds>
Status free_memory(const Route& call, Pointer pointer) {
  return Tracker(call).free({address_of(pointer), {kOwnKinds...}}, [&] { return call(pointer); });
}

// With no bytes for a null pointer.
template <class IpcHandle>
std::span<const std::byte> bytes_of(const IpcHandle* handle) {
  return std::as_bytes(std::span(handle, handle != nullptr ? 1 : 0));
}

template <class IpcHandle>
Status export_memory(const Route& call, IpcHandle* handle, CUdeviceptr pointer) {
  Tracker tracker(call);
  return tracker.exported(call(handle, pointer), pointer, bytes_of(handle));
}

Status ipc_import(const Route& call, CUdeviceptr* pointer, CUipcMemHandle handle, unsigned flags) {
  Tracker tracker(call);
  return tracker.imported(call(pointer, handle, flags), bytes_of(&handle), [&](Record& record) {
    Api::place(tracker, record, *pointer);
    as_located(tracker, record);
  });
}

Status pool_import(const Route& call, CUdeviceptr* pointer, CUmemoryPool pool, CUmemPoolPtrExportData* data) {
  Tracker tracker(call);
  return tracker.imported(call(pointer, pool, data), bytes_of(data), [&](Record& record) {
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

}  // namespace

CUDA_ENTRY(cuMemAlloc_v2, Calls::allocate<Kind::plain, CUdeviceptr>);
CUDA_ENTRY(cuMemAllocManaged, Calls::allocate<Kind::managed, CUdeviceptr, unsigned>);
CUDA_ENTRY(cuMemAllocHost_v2, Calls::allocate<Kind::pinned, void*>);
CUDA_ENTRY(cuMemHostAlloc, Calls::allocate<Kind::pinned, void*, unsigned>);
CUDA_ENTRY(cuMemAllocPitch_v2, Calls::allocate_pitched<unsigned>);
CUDA_ENTRIES(cuMemAllocAsync, _ptsz, Calls::From<>::allocate);
CUDA_ENTRIES(cuMemAllocFromPoolAsync, _ptsz, Calls::From<CUmemoryPool>::allocate);
CUDA_ENTRY(cuMemHostRegister, Calls::register_host);
CUDA_ENTRY(cuMemHostRegister_v2, Calls::register_host);
CUDA_ENTRY(cuMemFree_v2, free_memory<CUdeviceptr, Kind::plain, Kind::pitched, Kind::managed, Kind::pool>);
CUDA_ENTRY(cuMemFreeHost, free_memory<void*, Kind::pinned>);
CUDA_ENTRY(cuMemHostUnregister, free_memory<void*, Kind::registration>);
CUDA_ENTRY(cuIpcCloseMemHandle, free_memory<CUdeviceptr, Kind::import>);
CUDA_ENTRIES(cuMemFreeAsync, _ptsz, Calls::free_in_stream);
CUDA_ENTRY(cuMemAddressReserve, Calls::reserve);
CUDA_ENTRY(cuMemAddressFree, Calls::free_reservation);
CUDA_ENTRY(cuMemCreate, Calls::create);
CUDA_ENTRY(cuMemImportFromShareableHandle, Calls::import_handle);
CUDA_ENTRY(cuMemExportToShareableHandle, Calls::export_handle);
CUDA_ENTRY(cuMemRetainAllocationHandle, Calls::retain);
CUDA_ENTRY(cuMemRelease, Calls::release);
CUDA_ENTRY(cuMemMap, Calls::map);
CUDA_ENTRY(cuMemUnmap, Calls::unmap);
CUDA_ENTRY(cuMemSetAccess, Calls::set_access);
CUDA_ENTRY(cuIpcGetMemHandle, export_memory<CUipcMemHandle>);
CUDA_ENTRY(cuIpcOpenMemHandle, ipc_import);
CUDA_ENTRY(cuIpcOpenMemHandle_v2, ipc_import);
CUDA_ENTRY(cuMemPoolExportPointer, export_memory<CUmemPoolPtrExportData>);
CUDA_ENTRY(cuMemPoolImportPointer, pool_import);
CUDA_ENTRY(cuMemGetHandleForAddressRange, export_range);

}  // namespace memguard::cuda
