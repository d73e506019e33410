// Virtual memory management: reservations, physical handles and mappings.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {
namespace {

using Handle = CUmemGenericAllocationHandle;

struct Physical {
  std::shared_ptr<Backing> backing;
  CUmemAllocationProp properties{};
  int references = 0;  // the program's; each mapping shares ownership besides
};

using Physicals = Handles<Physical, Handle>;
using Reservations = std::map<Address, std::unique_ptr<AddressRange>>;

Handle retain(const std::shared_ptr<Physical>& physical) {
  ++physical->references;
  return Physicals::add(physical);
}

bool whole_granules(size_t value) { return value % kGranule == 0; }

/// The mappings in a range. Fails if it cuts one. Only its start need be reserved.
std::vector<Region*> whole_mappings(Address base, size_t size) {
  trace("address=%#llx size=%zu", base, size);
  require(size > 0 && whole_granules(base | size) && base + size > base && find_reservation(base) != nullptr);
  const Region* first = find_region(base);
  require(first == nullptr || first->base == base);
  std::vector<Region*> mappings;
  for (auto next = global<Regions>().lower_bound(base);
       next != global<Regions>().end() && next->first < base + size; ++next) {
    require(next->second.kind == Kind::kMapping && next->second.end() <= base + size);
    mappings.push_back(&next->second);
  }
  return mappings;
}

Region& mapping_holding(Address address) {
  Region& region = at(find_region(address));
  require(region.kind == Kind::kMapping);
  return region;
}

void check(const CUmemAllocationProp& properties) {
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED);
  require(properties.location.type != CU_MEM_LOCATION_TYPE_HOST || properties.requestedHandleTypes == 0);
}

void get_granularity(size_t* out, const CUmemAllocationProp* properties, CUmemAllocationGranularity_flags) {
  require(properties != nullptr);
  at(out) = kGranule;
}

void reserve(CUdeviceptr* out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
  require(out != nullptr && size > 0 && whole_granules(size) && (alignment & (alignment - 1)) == 0 &&
          flags == 0);
  auto range = std::make_unique<AddressRange>(size, alignment, hint);
  *out = range->base();
  trace("address=%#llx size=%zu", *out, size);
  global<Reservations>()[*out] = std::move(range);
}

void address_free(CUdeviceptr base, size_t size) {
  const AddressRange& range = at(find_reservation(base));
  require(range.base() == base && range.size() == size && !any_region_in(base, size));
  global<Reservations>().erase(base);
}

void create(Handle* out, size_t size, const CUmemAllocationProp* properties, unsigned long long flags) {
  check(at(properties));
  require(out != nullptr && size > 0 && whole_granules(size) && flags == 0);
  const CUdevice device = device_at(properties->location);
  const auto backing = std::make_shared<Backing>(size, is_host(properties->location) ? kNoDevice : device);
  *out = retain(std::make_shared<Physical>(Physical{backing, *properties}));
}

void release(Handle handle) {
  if (--Physicals::get(handle)->references == 0) Physicals::remove(handle);
}

void retain_from_address(Handle* out, void* address) {
  require(out != nullptr);
  *out = retain(std::static_pointer_cast<Physical>(mapping_holding(address_of(address)).owner));
}

void get_properties(CUmemAllocationProp* out, Handle handle) { at(out) = Physicals::get(handle)->properties; }

void map(CUdeviceptr base, size_t size, size_t offset, Handle handle, unsigned long long flags) {
  const std::shared_ptr<Physical>& physical = Physicals::get(handle);
  require(flags == 0 && whole_mappings(base, size).empty());
  require(offset == 0 && size == physical->backing->size(), CUDA_ERROR_NOT_SUPPORTED);
  Region& region = add_region({Kind::kMapping, base, size, device_at(physical->properties.location), nullptr,
                               physical->backing->bytes(), physical->backing, nullptr, physical});
  region.access.fill(CU_MEM_ACCESS_FLAGS_PROT_NONE);
  region.located_on_host = is_host(physical->properties.location);
}

void set_host_access(Region& mapping, CUmemAccess_flags access) {
  mapping.host_access = access;
  if (access == CU_MEM_ACCESS_FLAGS_PROT_NONE) return map_over(mapping.base, mapping.size, PROT_NONE);
  const int protection = access == CU_MEM_ACCESS_FLAGS_PROT_READ ? PROT_READ : PROT_READ | PROT_WRITE;
  map_over(mapping.base, mapping.size, protection, mapping.backing->share());
}

void unmap(CUdeviceptr base, size_t size) {
  for (Region* mapping : whole_mappings(base, size)) {
    if (mapping->located_on_host) set_host_access(*mapping, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    remove_region(mapping->base);
  }
}

void set_access(CUdeviceptr base, size_t size, const CUmemAccessDesc* list, size_t count) {
  require(list != nullptr && count > 0);
  const std::vector<Region*> mappings = whole_mappings(base, size);
  // A hole at either end is an error. One in the middle is not, but the mappings after it are left out.
  require(!mappings.empty() && mappings.front()->base == base && mappings.back()->end() == base + size);
  for (const Region* mapping : mappings) {
    for (size_t i = 0; i < count; ++i) {
      const CUdevice device = device_at(list[i].location);
      if (mapping->located_on_host) continue;
      require(!is_host(list[i].location), CUDA_ERROR_NOT_SUPPORTED);
      require(device == mapping->device || are_peers(device, mapping->device), CUDA_ERROR_INVALID_DEVICE);
    }
  }

  Address next = base;
  for (Region* mapping : mappings) {
    if (std::exchange(next, mapping->end()) != mapping->base) break;
    for (size_t i = 0; i < count; ++i) {
      if (is_host(list[i].location)) {
        set_host_access(*mapping, list[i].flags);
      } else {
        mapping->access[list[i].location.id] = list[i].flags;
      }
    }
  }
}

void get_access(unsigned long long* out, const CUmemLocation* location, CUdeviceptr address) {
  const Region& region = at(find_region(address));
  const auto access = is_host(at(location)) ? region.host_access : region.access[device_at(*location)];
  at(out) = region.kind == Kind::kMapping ? access : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

// An exported file carries its location in its permission bits, which every holder of a descriptor can see.
constexpr mode_t kSecondDevice = S_IXUSR;
constexpr mode_t kOnHost = S_IXGRP;
static_assert(kDevices == 2);

void export_handle(void* out, Handle handle, CUmemAllocationHandleType type, unsigned long long flags) {
  const Physical& physical = *Physicals::get(handle);
  require(out != nullptr && flags == 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  require((physical.properties.requestedHandleTypes & type) != 0);
  const int file = fcntl(physical.backing->share(), F_DUPFD_CLOEXEC, 0);
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  const CUmemLocation& location = physical.properties.location;
  fchmod(file,
         S_IRUSR | S_IWUSR | (location.id == 1 ? kSecondDevice : 0) | (is_host(location) ? kOnHost : 0));
  *static_cast<int*>(out) = file;
}

void import_handle(Handle* out, void* shared, CUmemAllocationHandleType type) {
  require(out != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const int file = static_cast<int>(address_of(shared));
  struct stat status {};
  require(fstat(file, &status) == 0 && status.st_size > 0 && whole_granules(status.st_size),
          CUDA_ERROR_OPERATING_SYSTEM);
  const auto physical = std::make_shared<Physical>();
  physical->backing = std::make_shared<Backing>(status.st_size, Backing::File{file});
  physical->properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  physical->properties.location = {
      (status.st_mode & kOnHost) != 0 ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE,
      (status.st_mode & kSecondDevice) != 0 ? 1 : 0};
  *out = retain(physical);
}

}  // namespace

const AddressRange* find_reservation(Address address) {
  const auto after = global<Reservations>().upper_bound(address);
  if (after == global<Reservations>().begin()) return nullptr;
  const AddressRange* range = std::prev(after)->second.get();
  return address - range->base() < range->size() ? range : nullptr;
}

ENTRY(cuMemGetAllocationGranularity, , 10020, get_granularity);
ENTRY(cuMemAddressReserve, , 10020, reserve);
ENTRY(cuMemAddressFree, , 10020, address_free);
ENTRY(cuMemCreate, , 10020, create);
ENTRY(cuMemRelease, , 10020, release);
ENTRY(cuMemRetainAllocationHandle, , 11000, retain_from_address);
ENTRY(cuMemGetAllocationPropertiesFromHandle, , 10020, get_properties);
ENTRY(cuMemMap, , 10020, map);
ENTRY(cuMemUnmap, , 10020, unmap);
ENTRY(cuMemSetAccess, , 10020, set_access);
ENTRY(cuMemGetAccess, , 10020, get_access);
ENTRY(cuMemExportToShareableHandle, , 10020, export_handle);
ENTRY(cuMemImportFromShareableHandle, , 10020, import_handle);

}  // namespace memguard::sim
