// Reservations, physical handles, mappings and their rights. ROCm 5's headers lack these calls, so they are
// declared here by layout.
#include <vector>

#include "tests/simulators/hsa/address_space.h"

using namespace hsa_standin;

namespace {

struct AccessRequest {
  hsa_access_permission_t permission;
  Agent agent;
};

// The runtime files a handle's value among its addresses, so it must be one that no memory has.
constexpr uint64_t kFirstHandle = uint64_t{1} << 56;

std::map<uint64_t, Storage>& handles() {
  static auto* all = new std::map<uint64_t, Storage>;
  return *all;
}

// The mappings that make up exactly this range, or none.
std::vector<Region*> whole_mappings(uintptr_t base, size_t size) {
  std::vector<Region*> found;
  for (uintptr_t at = base; at != base + size; at += found.back()->size) {
    Region* region = AddressSpace::get().find(at);
    if (!region || !region->mapped || region->base != at || region->size > base + size - at) return {};
    found.push_back(region);
  }
  return found;
}

}  // namespace

extern "C" {

hsa_status_t hsa_amd_vmem_address_reserve(uintptr_t* out, size_t size, uintptr_t wanted, uint64_t) {
  const auto lock = AddressSpace::lock();
  *out = AddressSpace::get().reserve(size, wanted);
  return *out ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t hsa_amd_vmem_address_free(uintptr_t base, size_t size) {
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  for (uintptr_t page = base; page < base + size; page += kPage) {
    if (space.find(page)) return HSA_STATUS_ERROR_RESOURCE_FREE;
  }
  return space.unreserve(base) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_handle_create(Pool pool, size_t size, int, uint64_t, uint64_t* handle) {
  const auto lock = AddressSpace::lock();
  const Storage storage = AddressSpace::get().create_storage(pool.owner, size);
  *handle = kFirstHandle + storage.offset;
  handles()[*handle] = storage;
  return HSA_STATUS_SUCCESS;
}

// The bytes stay, since a mapping outlives its handle.
hsa_status_t hsa_amd_vmem_handle_release(uint64_t handle) {
  const auto lock = AddressSpace::lock();
  return handles().erase(handle) != 0 ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_map(uintptr_t base, size_t size, size_t offset, uint64_t value, uint64_t) {
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  if (!handles().contains(value)) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  const Storage* handle = &handles()[value];
  const bool added = offset + size <= handle->size && space.add({.base = base,
                                                                 .size = size,
                                                                 .owner = handle->owner,
                                                                 .bytes = space.bytes_of(*handle) + offset,
                                                                 .mapped = true});
  return added ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_amd_vmem_unmap(uintptr_t base, size_t size) {
  const auto lock = AddressSpace::lock();
  const auto regions = whole_mappings(base, size);
  for (const Region* region : regions) AddressSpace::get().remove(region->base);
  return regions.empty() ? HSA_STATUS_ERROR_INVALID_ALLOCATION : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_set_access(uintptr_t base, size_t size, const AccessRequest* requests,
                                     size_t count) {
  const auto lock = AddressSpace::lock();
  const auto regions = whole_mappings(base, size);
  for (Region* region : regions) {
    for (const AccessRequest& request : std::span(requests, count)) {
      if (request.agent != region->owner && peer_path() == PeerPath::kOff) return HSA_STATUS_ERROR;
      region->rights.at(request.agent) = request.permission;
    }
  }
  return regions.empty() ? HSA_STATUS_ERROR_INVALID_ALLOCATION : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_get_access(uintptr_t address, uint32_t* permission, Agent agent) {
  const auto lock = AddressSpace::lock();
  const Region* region = AddressSpace::get().find(address);
  if (!region || !region->mapped) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  *permission = region->rights.at(agent);
  return HSA_STATUS_SUCCESS;
}

}  // extern "C"
