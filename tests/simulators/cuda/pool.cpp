// Stream-ordered allocation, from pools and in graphs.
#include <algorithm>
#include <utility>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {
namespace {

struct Pool {
  explicit Pool(const CUmemLocation& location)
      : device(device_at(location)),
        on_host(is_host(location)),
        heap(std::make_shared<Heap>(on_host ? kNoDevice : device)) {
    if (!on_host) access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }

  CUdevice device;
  bool on_host;
  std::shared_ptr<Heap> heap;
  std::array<CUmemAccess_flags, kDevices> access{};
  std::array<int, 3> reuse_policies{1, 1, 1};
  cuuint64_t release_threshold = 0;
  cuuint64_t used = 0;
  cuuint64_t most_used = 0;
};

using Pools = Handles<Pool, CUmemoryPool>;

struct DevicePools {
  DevicePools() {
    for (CUdevice device = 0; device < kDevices; ++device) {
      current[device] = defaults[device] =
          Pools::add(std::make_shared<Pool>(CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, device}));
    }
  }

  std::array<CUmemoryPool, kDevices> defaults{};
  std::array<CUmemoryPool, kDevices> current{};
};

using GraphBlocks = std::map<Address, GraphBlock*>;

void get_default(CUmemoryPool* out, CUdevice device) {
  at(out) = global<DevicePools>().defaults[valid_device(device)];
}
void get_current(CUmemoryPool* out, CUdevice device) {
  at(out) = global<DevicePools>().current[valid_device(device)];
}

void set_current(CUdevice device, CUmemoryPool pool) {
  require(Pools::get(pool)->device == device && !Pools::get(pool)->on_host);
  global<DevicePools>().current[device] = pool;
}

void create(CUmemoryPool* out, const CUmemPoolProps* properties) {
  require(out != nullptr && at(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
  *out = Pools::add(std::make_shared<Pool>(properties->location));
}

void destroy(CUmemoryPool handle) {
  const CUdevice device = Pools::get(handle)->device;
  DevicePools& pools = global<DevicePools>();
  require(handle != pools.defaults[device]);
  if (handle == pools.current[device]) pools.current[device] = pools.defaults[device];
  Pools::remove(handle);
}

void trim(CUmemoryPool handle, size_t) { Pools::get(handle); }
void trim_graph_memory(CUdevice device) { valid_device(device); }

void get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* out) {
  const Pool& pool = *Pools::get(handle);
  require(out != nullptr && attribute > 0 && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
  if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    *static_cast<int*>(out) = pool.reuse_policies[attribute - 1];
    return;
  }
  const cuuint64_t values[] = {pool.release_threshold, round_up(pool.used, kGranule),
                               round_up(pool.most_used, kGranule), pool.used, pool.most_used};
  *static_cast<cuuint64_t*>(out) = values[attribute - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
}

void set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  Pool& pool = *Pools::get(handle);
  require(value != nullptr && attribute > 0);
  if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool.reuse_policies[attribute - 1] = *static_cast<int*>(value);
  } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool.release_threshold = *static_cast<cuuint64_t*>(value);
  } else {
    require(attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
    pool.most_used = pool.used;
  }
}

void set_access(CUmemoryPool handle, const CUmemAccessDesc* list, size_t count) {
  Pool& pool = *Pools::get(handle);
  for (size_t i = 0; i < count; ++i) {
    if (pool.on_host && is_host(at(list + i).location)) continue;
    const CUdevice device = valid_device(at(list + i).location.id);
    require(pool.on_host || device == pool.device || are_peers(device, pool.device),
            CUDA_ERROR_INVALID_DEVICE);
    pool.access[device] = list[i].flags;
  }
}

void get_access(CUmemAccess_flags* out, CUmemoryPool handle, CUmemLocation* location) {
  const Pool& pool = *Pools::get(handle);
  const auto of_host = pool.on_host ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  at(out) = is_host(at(location)) ? of_host : pool.access[device_at(*location)];
}

void allocate_on(Stream& stream, CUdeviceptr* out, size_t size, CUmemoryPool handle) {
  const std::shared_ptr<Pool>& pool = Pools::get(handle);
  trace("size=%zu", size);
  at(out) = 0;
  if (size == 0) return;
  if (captures(stream)) {
    require(!pool->on_host, CUDA_ERROR_NOT_SUPPORTED);
    const Work work = allocation_work(pool->device, size);
    capture_node(stream, work);
    *out = work.block->base();
  } else {
    unsafe_during_capture();
    auto spare = stream.spare_blocks.extract({pool->heap.get(), round_up(size, kAlignment)});
    auto lease = spare ? std::move(spare.mapped()) : std::make_shared<Lease>(pool->heap, size);
    Region& region = add_block(Kind::kPool, std::move(lease), size, pool->device, nullptr);
    region.owner = pool;
    region.located_on_host = pool->on_host;
    pool->used += size;
    pool->most_used = std::max(pool->most_used, pool->used);
    *out = region.base;
  }
  trace("address=%#llx", *out);
}

void allocate_from_pool(CUdeviceptr* out, size_t size, CUmemoryPool pool, CUstream stream) {
  allocate_on(*stream_of(stream), out, size, pool);
}

void allocate_async(CUdeviceptr* out, size_t size, CUstream handle) {
  const auto stream = stream_of(handle);
  allocate_on(*stream, out, size, global<DevicePools>().current[stream->context->device]);
}

// Unlike a pool's block, it stays known until the stream gets there.
void free_plain_block(Stream& stream, Region& region) {
  require(!std::exchange(region.free_is_queued, true));
  enqueue(stream, [base = region.base, id = region.id] {
    if (const Region* still = find_region(base); still != nullptr && still->id == id) remove_region(base);
    return Progress::kDone;
  });
}

void free_async(CUdeviceptr address, CUstream handle) {
  const auto stream = stream_of(handle);
  trace("address=%#llx", address);
  if (address == 0) return;
  if (captures(*stream)) return capture_node(*stream, free_work(address));
  unsafe_during_capture();
  Region& region = region_at(address);
  require(region.kind != Kind::kManaged, CUDA_ERROR_NOT_SUPPORTED);
  if (region.kind == Kind::kPlain) return free_plain_block(*stream, region);
  const std::shared_ptr<Lease> lease = region.lease;
  const void* heap =
      region.kind == Kind::kPool ? static_cast<Pool*>(region.owner.get())->heap.get() : nullptr;
  const size_t size = round_up(region.size, kAlignment);
  free_region(region);
  // The block is unknown from now on, but its bytes stay until the stream gets here.
  enqueue(*stream, [lease] { return Progress::kDone; });
  if (heap != nullptr) stream->spare_blocks.emplace(std::pair(heap, size), lease);
}

}  // namespace

CUmemAccess_flags pool_access(const Region& block, CUdevice device) {
  return static_cast<const Pool*>(block.owner.get())->access[device];
}

void free_pool_block(Region& region) {
  static_cast<Pool*>(region.owner.get())->used -= region.size;
  remove_region(region.base);
}

GraphBlock::GraphBlock(CUdevice device, size_t size) {
  auto lease = std::make_shared<Lease>(std::make_shared<Heap>(device), size);
  Region& region = add_block(Kind::kGraph, std::move(lease), size, device, nullptr);
  region.allocated = false;
  base_ = region.base;
  global<GraphBlocks>()[base_] = this;
}

GraphBlock::~GraphBlock() {
  global<GraphBlocks>().erase(base_);
  remove_region(base_);
}

// While it is allocated the region owns the block, which so outlives its graphs.
void GraphBlock::allocate() {
  Region& region = region_at(base_);
  region.allocated = true;
  region.owner = shared_from_this();
}

void GraphBlock::free() {
  const auto self = shared_from_this();
  Region& region = region_at(base_);
  region.allocated = false;
  region.owner.reset();
}

Work allocation_work(CUdevice device, size_t size) {
  require(size > 0);
  Work work(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  work.block = std::make_shared<GraphBlock>(valid_device(device), size);
  work.params.alloc.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  work.params.alloc.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  work.params.alloc.bytesize = size;
  work.params.alloc.dptr = work.block->base();
  return work;
}

Work free_work(CUdeviceptr address) {
  const auto found = global<GraphBlocks>().find(address);
  require(found != global<GraphBlocks>().end());
  Work work(CU_GRAPH_NODE_TYPE_MEM_FREE);
  work.block = found->second->shared_from_this();
  work.params.free.dptr = address;
  return work;
}

TWINS(cuMemAllocAsync, , _ptsz, 11020, allocate_async);
TWINS(cuMemAllocFromPoolAsync, , _ptsz, 11020, allocate_from_pool);
TWINS(cuMemFreeAsync, , _ptsz, 11020, free_async);
ENTRY(cuDeviceGetDefaultMemPool, , 11020, get_default);
ENTRY(cuDeviceGetMemPool, , 11020, get_current);
ENTRY(cuDeviceSetMemPool, , 11020, set_current);
ENTRY(cuDeviceGraphMemTrim, , 11040, trim_graph_memory);
ENTRY(cuMemPoolCreate, , 11020, create);
ENTRY(cuMemPoolDestroy, , 11020, destroy);
ENTRY(cuMemPoolTrimTo, , 11020, trim);
ENTRY(cuMemPoolGetAttribute, , 11020, get_attribute);
ENTRY(cuMemPoolSetAttribute, , 11020, set_attribute);
ENTRY(cuMemPoolGetAccess, , 11020, get_access);
ENTRY(cuMemPoolSetAccess, , 11020, set_access);

}  // namespace memguard::sim
