// What the driver says of an address.
#include <cstring>

#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {
namespace {

const Region* find_allocated(Address address) {
  const Region* region = find_region(address);
  return region != nullptr && region->allocated ? region : nullptr;
}

bool is_in_host_pool(const Region& region) { return region.kind == Kind::kPool && region.located_on_host; }

void get_address_range(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const CUdevice device = current_context().device;
  if (base == nullptr && size == nullptr) return;
  const Region* region = find_allocated(address);
  if (region == nullptr || !region->allows(device, CU_MEM_ACCESS_FLAGS_PROT_READ)) fail(CUDA_ERROR_NOT_FOUND);
  require(!is_in_host_pool(*region) || pool_access(*region, device) != 0, CUDA_ERROR_NOT_FOUND);
  set_optional(base, region->kind == Kind::kMapping && region->located_on_host ? 0 : region->base);
  set_optional(size, region->size);
}

struct Answer {
  uint64_t value;
  size_t size;
};

Answer word(uint64_t value) { return {value, sizeof(uint32_t)}; }
Answer wide(uint64_t value) { return {value, sizeof(uint64_t)}; }

Answer answer(CUpointer_attribute attribute, const Region& region, Address address) {
  const AddressRange* reservation = find_reservation(address);
  const Slab* slab = Slab::find(address);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return wide(address_of(region.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return word(region.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return wide(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return wide(region.on_host() || region.kind == Kind::kManaged ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return word(region.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return wide(region.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return word(region.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return word(region.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return word(region.kind == Kind::kPlain);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      if (is_in_host_pool(region)) return wide(0);
      return wide(reservation != nullptr ? reservation->base() : region.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return wide(reservation != nullptr ? reservation->size() : region.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return word(1);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return word(0);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return word(
          region.access[this_thread().stack.empty() ? region.device : this_thread().stack.back()->device]);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return wide(region.kind == Kind::kPool ? address_of(region.owner.get()) : 0);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return wide(slab != nullptr ? slab->backing()->size() : region.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return wide(slab != nullptr ? slab->base() : region.base);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return wide(address_of(region.backing.get()));
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

void store(void* out, const Answer& answer) {
  require(out != nullptr);
  std::memcpy(out, &answer.value, answer.size);
}

void get_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Answer result = answer(attribute, at(find_allocated(address)), address);
  require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || result.value != 0);
  store(out, result);
}

// Unlike the call for one attribute, this succeeds for an address that the driver does not know.
void get_attributes(unsigned count, CUpointer_attribute* attributes, void** out, CUdeviceptr address) {
  require(count > 0 && attributes != nullptr && out != nullptr);
  const Region* region = find_allocated(address);
  const Region nothing;
  for (unsigned i = 0; i < count; ++i) {
    Answer result = answer(attributes[i], region != nullptr ? *region : nothing, address);
    // A hole still tells of its reservation.
    const bool of_range = attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
                          attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE;
    if (region == nullptr && !of_range) {
      result.value = attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? CU_DEVICE_INVALID : 0;
    }
    store(out[i], result);
  }
}

void set_attribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  require(value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  Region& region = at(find_region(address));
  require(region.kind != Kind::kMapping, CUDA_ERROR_NOT_SUPPORTED);
  region.sync_memops = *static_cast<const bool*>(value);
}

}  // namespace

ENTRY(cuMemGetAddressRange, _v2, 3020, get_address_range);
ENTRY(cuPointerGetAttribute, , 4000, get_attribute);
ENTRY(cuPointerGetAttributes, , 7000, get_attributes);
ENTRY(cuPointerSetAttribute, , 6000, set_attribute);

}  // namespace memguard::sim
