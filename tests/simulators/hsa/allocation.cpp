// Pool allocations, pinned host memory, and sharing between processes.
#include <fcntl.h>
#include <hsa/hsa_ext_amd.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "tests/simulators/hsa/address_space.h"

using namespace hsa_standin;

namespace {

struct SharedHandle {
  pid_t pid;
  int file;
  Storage storage;
};

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Host address, and the page at which the GPUs see it.
std::multimap<uintptr_t, uintptr_t>& pins() {
  static auto* all = new std::multimap<uintptr_t, uintptr_t>;
  return *all;
}

// The kernel cannot pin a page that is not there.
bool resident(const void* base, size_t size) {
  for (uintptr_t page = address_of(base) / kPage * kPage; page < address_of(base) + size; page += kPage) {
    char byte = 0;
    const iovec local{&byte, 1};
    const iovec remote{reinterpret_cast<void*>(page), 1};
    if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) != 1) return false;
  }
  return true;
}

hsa_status_t grant(Region& region, std::span<const hsa_agent_t> agents) {
  for (const hsa_agent_t agent : agents) {
    const bool peer = agent.handle != region.owner && agent.handle != kCpu && region.owner != kCpu;
    if (peer && peer_path() == PeerPath::kOff) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    region.rights.at(agent.handle) = HSA_ACCESS_PERMISSION_RW;
  }
  return HSA_STATUS_SUCCESS;
}

}  // namespace

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t, void** out) {
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  Region region{.size = whole_pages(size), .owner = std::bit_cast<Pool>(pool).owner};
  if (region.owner == kCpu) {
    void* bytes = mmap(nullptr, region.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    region.base = address_of(bytes);
    region.bytes = static_cast<char*>(bytes);
    region.rights.fill(HSA_ACCESS_PERMISSION_RW);
  } else {
    region.base = space.reserve(region.size);
    if (!region.base) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    region.storage = space.create_storage(region.owner, region.size);
    region.bytes = space.bytes_of(*region.storage);
    region.rights.at(region.owner) = HSA_ACCESS_PERMISSION_RW;
  }
  space.add(region);
  return answer(out, region.base);
}

hsa_status_t hsa_amd_memory_pool_free(void* pointer) {
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  const Region* region = space.find(address_of(pointer));
  if (!region || region->base != address_of(pointer)) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  if (region->owner == kCpu) munmap(pointer, region->size);
  if (region->storage) space.discard(*region->storage);
  space.unreserve(region->base);
  space.remove(region->base);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t* agents, const uint32_t*,
                                         const void* pointer) {
  const auto lock = AddressSpace::lock();
  Region* region = AddressSpace::get().find(address_of(pointer));
  return region ? grant(*region, {agents, count}) : HSA_STATUS_ERROR;
}

hsa_status_t hsa_amd_pointer_info(const void* pointer, hsa_amd_pointer_info_t* info, void* (*)(size_t),
                                  uint32_t*, hsa_agent_t**) {
  const auto lock = AddressSpace::lock();
  const Region* region = AddressSpace::get().find(address_of(pointer));
  info->type = region ? HSA_EXT_POINTER_TYPE_HSA : HSA_EXT_POINTER_TYPE_UNKNOWN;
  if (region) {
    info->agentBaseAddress = info->hostBaseAddress = reinterpret_cast<void*>(region->base);
    info->sizeInBytes = region->size;
    info->agentOwner = {region->owner};
  }
  return HSA_STATUS_SUCCESS;
}

// The GPUs see pinned pages at a second address, as on a discrete card.
hsa_status_t hsa_amd_memory_lock_to_pool(void* host, size_t size, hsa_agent_t*, int, hsa_amd_memory_pool_t,
                                         uint32_t, void** device) {
  if (!resident(host, size)) return HSA_STATUS_ERROR;
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  const size_t offset = address_of(host) % kPage;
  Region region{
      .size = whole_pages(offset + size), .owner = kCpu, .bytes = static_cast<char*>(host) - offset};
  region.base = space.reserve(region.size);
  region.rights.fill(HSA_ACCESS_PERMISSION_RW);
  space.add(region);
  pins().emplace(address_of(host), region.base);
  return answer(device, region.base + offset);
}

// It takes either address.
hsa_status_t hsa_amd_memory_unlock(void* pointer) {
  const auto lock = AddressSpace::lock();
  const auto pin =
      std::find_if(pins().begin(), pins().end(), [address = address_of(pointer)](const auto& entry) {
        return entry.first == address || entry.second == address / kPage * kPage;
      });
  if (pin == pins().end()) return HSA_STATUS_ERROR;
  AddressSpace::get().remove(pin->second);
  AddressSpace::get().unreserve(pin->second);
  pins().erase(pin);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void* destination, const void* source, size_t size) {
  const auto lock = AddressSpace::lock();
  AddressSpace::get().copy(kCpu, address_of(destination), address_of(source), size);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_create(void* pointer, size_t, hsa_amd_ipc_memory_t* handle) {
  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  Region* region = space.find(address_of(pointer));
  if (!region || region->owner == kCpu || region->mapped) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  // An importer keeps the bytes alive after the exporter's free.
  region->storage.reset();
  const auto offset = static_cast<size_t>(region->bytes - space.bytes_of({}));
  *handle = std::bit_cast<hsa_amd_ipc_memory_t>(
      SharedHandle{getpid(), space.file(), {region->owner, offset, region->size}});
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t* handle, size_t, uint32_t count,
                                       const hsa_agent_t* agents, void** out) {
  const auto [pid, exporters_file, storage] = std::bit_cast<SharedHandle>(*handle);
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(exporters_file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  void* bytes = mmap(nullptr, storage.size, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                     static_cast<off_t>(storage.offset));
  close(file);
  if (bytes == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;

  const auto lock = AddressSpace::lock();
  AddressSpace& space = AddressSpace::get();
  Region region{space.reserve(storage.size), storage.size, storage.owner, static_cast<char*>(bytes)};
  region.rights.at(region.owner) = HSA_ACCESS_PERMISSION_RW;
  if (const hsa_status_t status = grant(region, {agents, count})) return status;
  space.add(region);
  return answer(out, region.base);
}

hsa_status_t hsa_amd_ipc_memory_detach(void* pointer) {
  if (const auto lock = AddressSpace::lock();
      const Region* region = AddressSpace::get().find(address_of(pointer))) {
    munmap(region->bytes, region->size);
  }
  return hsa_amd_memory_pool_free(pointer);
}
