// Pinned and registered host memory.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {
namespace {

struct HostMapping {
  Address start = 0;
  Address end = 0;
  char rights[5] = "";
  unsigned long inode = 0;
  char first_of_name = '\0';
};

/// The process's mappings, cut to a range.
std::vector<HostMapping> host_mappings(Address start, Address end) {
  std::vector<HostMapping> mappings;
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  require(maps != nullptr, CUDA_ERROR_OPERATING_SYSTEM);
  std::vector<char> line(2 * kHostPage);
  while (std::fgets(line.data(), static_cast<int>(line.size()), maps.get()) != nullptr) {
    HostMapping mapping;
    std::sscanf(line.data(), "%llx-%llx %4s %*x %*s %lu %c", &mapping.start, &mapping.end, mapping.rights,
                &mapping.inode, &mapping.first_of_name);
    if (mapping.start >= end) break;
    mapping.start = std::max(mapping.start, start);
    mapping.end = std::min(mapping.end, end);
    if (mapping.start < mapping.end) mappings.push_back(mapping);
  }
  return mappings;
}

/// A GPU keeps the pages that were registered, whatever is mapped at their addresses later. To do the same,
/// this moves them into a file that is mapped twice: for the program, and for the simulator.
class PagePin {
 public:
  static bool can_pin(Address base, size_t size, const std::vector<HostMapping>& mappings) {
    constexpr size_t kLargest = size_t{64} << 20;
    return (base | size) % kHostPage == 0 && size <= kLargest &&
           std::all_of(mappings.begin(), mappings.end(), [](const HostMapping& mapping) {
             return std::strcmp(mapping.rights, "rw-p") == 0 && mapping.first_of_name == '\0';
           });
  }

  PagePin(Address base, size_t size) : base_(base) {
    Backing pages(size, kNoDevice);
    const int file = pages.share();
    struct stat status {};
    fstat(file, &status);
    inode_ = status.st_ino;
    backing_ = std::make_shared<Backing>(size, Backing::File{file});
    copy_written_pages(backing_->bytes(), pointer_to(base), size);
    require(ftruncate(file, static_cast<off_t>(size + kRoomToGrow)) == 0, CUDA_ERROR_OPERATING_SYSTEM);
    map_over(base, size, kReadWrite, file);
  }

  const std::shared_ptr<Backing>& backing() const { return backing_; }

  /// Makes private again whatever the program still has mapped.
  void undo() const {
    for (const HostMapping& mapping : host_mappings(base_, base_ + backing_->size())) {
      if (mapping.inode != inode_ || std::strcmp(mapping.rights, "rw-s") != 0) continue;
      std::byte* pages = pointer_to(mapping.start);
      const size_t size = mapping.end - mapping.start;
      map_over(mapping.start, size, kReadWrite);
      copy_written_pages(pages, backing_->bytes() + (mapping.start - base_), size);
    }
  }

 private:
  static constexpr int kReadWrite = PROT_READ | PROT_WRITE;
  static constexpr size_t kRoomToGrow = size_t{1} << 30;  // by mremap

  Address base_;
  ino_t inode_ = 0;
  std::shared_ptr<Backing> backing_;
};

void allocate_with_flags(void** out, size_t size, unsigned flags) {
  Context& context = current_context().owner();
  unsafe_during_capture();
  trace("size=%zu", size);
  require(flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED));
  at(out) = nullptr;
  if (size == 0) return;
  Region& region = allocate(context, Kind::kPinned, size);
  region.flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
  *out = pointer_to(region.base);
  trace("address=%p", *out);
}

void allocate_pinned(void** out, size_t size) { allocate_with_flags(out, size, 0); }

void free_pinned(void* pointer) {
  trace("address=%p", pointer);
  if (pointer == nullptr) return;
  const Region& region = region_at(address_of(pointer));
  require(region.kind == Kind::kPinned);
  unsafe_during_capture();
  drain(usable(*region.context));
  remove_region(address_of(pointer));
}

void register_range(void* pointer, size_t size, unsigned flags) {
  Context& context = current_context().owner();
  unsafe_during_capture();
  trace("address=%p size=%zu", pointer, size);
  const Address base = address_of(pointer);
  require(base != 0 && base + size > base && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
  const Region* known = find_region(base);
  require(known == nullptr || known->kind == Kind::kRegistered);
  require(!any_region_in(base, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);

  const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
  const std::vector<HostMapping> mappings = host_mappings(base, base + size);
  size_t usable_bytes = 0;
  for (const HostMapping& mapping : mappings) {
    if (mapping.rights[0] == 'r' && (read_only || mapping.rights[1] == 'w'))
      usable_bytes += mapping.end - mapping.start;
  }
  require(usable_bytes == size);

  Region region{Kind::kRegistered, base, size, context.device, &context, pointer_to(base)};
  region.flags = flags | CU_MEMHOSTREGISTER_DEVICEMAP;
  if (read_only) region.access.fill(CU_MEM_ACCESS_FLAGS_PROT_READ);
  if (PagePin::can_pin(base, size, mappings)) {
    const auto pin = std::make_shared<PagePin>(base, size);
    region.backing = pin->backing();
    region.bytes = region.backing->bytes();
    region.owner = pin;
  }
  add_region(std::move(region));
}

void unregister_range(void* pointer) {
  Context& context = current_context().owner();
  unsafe_during_capture();
  trace("address=%p", pointer);
  require(pointer != nullptr);
  require(find_region(address_of(pointer)) != nullptr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  require(region_at(address_of(pointer)).kind == Kind::kRegistered);
  drain(context);
  const Region& region = region_at(address_of(pointer));
  if (region.owner) static_cast<const PagePin*>(region.owner.get())->undo();
  remove_region(region.base);
}

const Region& host_region(const void* pointer) {
  current_context();
  const Region& region = at(find_region(address_of(pointer)));
  require(region.on_host());
  return region;
}

void get_device_pointer(CUdeviceptr* out, void* pointer, unsigned flags) {
  host_region(pointer);
  require(flags == 0);
  at(out) = address_of(pointer);
}

void get_flags(unsigned* out, void* pointer) { at(out) = host_region(pointer).flags; }

}  // namespace

ENTRY(cuMemAllocHost, _v2, 3020, allocate_pinned);
ENTRY(cuMemHostAlloc, , 2020, allocate_with_flags);
ENTRY(cuMemFreeHost, , 2000, free_pinned);
ENTRY(cuMemHostRegister, , 4000, register_range);
ENTRY(cuMemHostRegister, _v2, 6050, register_range);
ENTRY(cuMemHostUnregister, , 4000, unregister_range);
ENTRY(cuMemHostGetDevicePointer, _v2, 3020, get_device_pointer);
ENTRY(cuMemHostGetFlags, , 2030, get_flags);

}  // namespace memguard::sim
