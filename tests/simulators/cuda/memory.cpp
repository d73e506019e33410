// The region table, and plain, pitched and managed allocations.
#include "tests/simulators/cuda/memory.h"

#include "tests/simulators/cuda/capture.h"

namespace memguard::sim {

struct ContextHeaps {
  std::map<Kind, std::shared_ptr<Heap>> by_kind;
};

namespace {

void allocate_for_program(CUdeviceptr* out, Kind kind, size_t size) {
  Context& context = current_context().owner();
  unsafe_during_capture();
  trace("size=%zu", size);
  require(out != nullptr && size > 0);
  *out = allocate(context, kind, size).base;
  trace("address=%#llx", *out);
}

void allocate_plain(CUdeviceptr* out, size_t size) { allocate_for_program(out, Kind::kPlain, size); }

void allocate_pitched(CUdeviceptr* out, size_t* pitch, size_t width, size_t height, unsigned element) {
  require(element == 4 || element == 8 || element == 16);
  const size_t padded = round_up(width, kAlignment);
  size_t size = 0;
  require(padded >= width && !__builtin_mul_overflow(padded, height, &size), CUDA_ERROR_OUT_OF_MEMORY);
  at(pitch) = padded;
  allocate_plain(out, size);
}

void allocate_managed(CUdeviceptr* out, size_t size, unsigned flags) {
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  allocate_for_program(out, Kind::kManaged, size);
}

// The 32-bit ABI cannot serve a context made by any later call.
void allocate_32(unsigned*, unsigned) { fail(CUDA_ERROR_INVALID_CONTEXT); }

void free_memory(CUdeviceptr address) {
  trace("address=%#llx", address);
  if (address == 0) return;
  const Region& region = region_at(address);
  require(!region.free_is_queued);
  Context* const context = region.context;
  if (context != nullptr) usable(*context);
  unsafe_during_capture();
  if (region.kind == Kind::kPlain || region.kind == Kind::kManaged) drain(*context);
  // Looked up again, since other threads run during a wait.
  free_region(region_at(address));
}

void get_info(size_t* free_bytes, size_t* total) {
  set_optional(free_bytes, kDeviceMemory - Backing::used(current_context().device));
  set_optional(total, kDeviceMemory);
}

// Managed memory never moves here, so advice needs only to be checked.
void require_managed(CUdeviceptr address, size_t size) {
  const Region* region = find_region(address);
  require(region != nullptr && region->kind == Kind::kManaged && size <= region->end() - address);
}

template <class Location>
void advise(CUdeviceptr address, size_t size, CUmem_advise, Location) {
  require_managed(address, size);
}

void attach(CUstream stream, CUdeviceptr address, size_t size, unsigned) {
  forbid_capture(*stream_of(stream));
  require_managed(address, size);
}

void prefetch(CUdeviceptr address, size_t size, CUdevice, CUstream stream) {
  attach(stream, address, size, 0);
}

void prefetch_v2(CUdeviceptr address, size_t size, CUmemLocation location, unsigned, CUstream stream) {
  prefetch(address, size, location.id, stream);
}

}  // namespace

Region& add_region(Region region) {
  static unsigned long long last_id = 0;
  region.id = ++last_id;
  const Address base = region.base;
  return global<Regions>().insert_or_assign(base, std::move(region)).first->second;
}

Region& add_block(Kind kind, std::shared_ptr<Lease> lease, size_t size, CUdevice device, Context* context) {
  const Address base = lease->address();
  const std::shared_ptr<Backing>& backing = lease->slab().backing();
  std::byte* bytes = backing->bytes() + (base - lease->slab().base());
  return add_region({kind, base, size, device, context, bytes, backing, std::move(lease)});
}

void remove_region(Address base) { global<Regions>().extract(base); }

Region* find_region(Address address) {
  const auto after = global<Regions>().upper_bound(address);
  if (after == global<Regions>().begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address < region.end() ? &region : nullptr;
}

bool any_region_in(Address base, size_t size) {
  const auto next = global<Regions>().lower_bound(base);
  return find_region(base) != nullptr || (next != global<Regions>().end() && next->first - base < size);
}

Region& region_at(Address base) {
  const auto found = global<Regions>().find(base);
  require(found != global<Regions>().end());
  return found->second;
}

Region& allocate(Context& context, Kind kind, size_t size) {
  if (!context.heaps) context.heaps = std::make_shared<ContextHeaps>();
  std::shared_ptr<Heap>& heap = context.heaps->by_kind[kind];
  if (!heap)
    heap =
        std::make_shared<Heap>(kind == Kind::kPinned || kind == Kind::kManaged ? kNoDevice : context.device);
  return add_block(kind, std::make_shared<Lease>(heap, size), size, context.device, &context);
}

void free_region(Region& region) {
  switch (region.kind) {
    case Kind::kPlain:
    case Kind::kManaged:
      return remove_region(region.base);
    case Kind::kPool:
      return free_pool_block(region);
    case Kind::kGraph:
      require(region.allocated);
      return std::static_pointer_cast<GraphBlock>(region.owner)->free();
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

bool kernel_may_use(const Region& region, CUmemAccess_flags need, Context& context) {
  switch (region.kind) {
    case Kind::kPool:
      return (pool_access(region, context.device) & need) == need;
    case Kind::kPlain:
    case Kind::kGlobal:
      return region.context == &context.owner() || context.owner().peers.contains(region.context);
    case Kind::kGraph:
      return region.device == context.device;
    default:
      return region.allows(context.device, need);
  }
}

void release_memory(Context& context) {
  std::erase_if(global<Regions>(), [&](const auto& entry) { return entry.second.context == &context; });
  context.heaps.reset();
}

ENTRY(cuMemAlloc, , 2000, allocate_32);
ENTRY(cuMemAlloc, _v2, 3020, allocate_plain);
ENTRY(cuMemAllocPitch, _v2, 3020, allocate_pitched);
ENTRY(cuMemAllocManaged, , 6000, allocate_managed);
ENTRY(cuMemFree, _v2, 3020, free_memory);
ENTRY(cuMemGetInfo, _v2, 3020, get_info);
ENTRY(cuMemAdvise, , 8000, advise<CUdevice>);
ENTRY(cuMemAdvise, _v2, 12020, advise<CUmemLocation>);
TWINS(cuMemPrefetchAsync, , _ptsz, 8000, prefetch);
TWINS(cuMemPrefetchAsync, _v2, _ptsz, 12020, prefetch_v2);
TWINS(cuStreamAttachMemAsync, , _ptsz, 6000, attach);

}  // namespace memguard::sim
