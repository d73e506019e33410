#include "tests/simulators/hsa/address_space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace hsa_standin {
namespace {

constexpr size_t kApertureSize = size_t{64} << 30;
constexpr size_t kFileSize = size_t{256} << 30;  // Offsets are never used twice.

char* map_or_stop(size_t size, int protection, int flags, int file) {
  void* bytes = mmap(nullptr, size, protection, flags | MAP_NORESERVE, file, 0);
  if (bytes == MAP_FAILED) unsupported("a process with a limited address space");
  return static_cast<char*>(bytes);
}

}  // namespace

AddressSpace::AddressSpace()
    : aperture_(reinterpret_cast<uintptr_t>(
          map_or_stop(kApertureSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1))),
      file_(memfd_create("device memory", MFD_CLOEXEC)) {
  if (ftruncate(file_, kFileSize) != 0) unsupported("a process that cannot make a sparse memory file");
  file_bytes_ = map_or_stop(kFileSize, PROT_READ | PROT_WRITE, MAP_SHARED, file_);
  madvise(file_bytes_, kFileSize, MADV_DONTDUMP);
}

// Never destroyed: the HIP runtime frees memory from its own exit handlers.
AddressSpace& AddressSpace::get() {
  static auto* space = new AddressSpace;
  return *space;
}

std::unique_lock<std::mutex> AddressSpace::lock() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

uintptr_t AddressSpace::reserve(size_t size, uintptr_t wanted) {
  uintptr_t base = wanted > aperture_ && wanted < aperture_ + kApertureSize ? wanted : aperture_;
  for (const auto& [taken, taken_size] : reservations_) {
    if (base + size <= taken) break;
    base = std::max(base, taken + taken_size);
  }
  if (size > aperture_ + kApertureSize - base) return 0;
  reservations_[base] = size;
  return base;
}

bool AddressSpace::unreserve(uintptr_t base) { return reservations_.erase(base) != 0; }

Storage AddressSpace::create_storage(Agent owner, size_t size) {
  if (size > kFileSize - file_used_) unsupported("more than 256 GiB of allocations in one run");
  file_used_ += size;
  return {owner, file_used_ - size, size};
}

void AddressSpace::discard(const Storage& storage) const {
  fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(storage.offset),
            static_cast<off_t>(storage.size));
}

bool AddressSpace::add(const Region& region) {
  const auto next = regions_.lower_bound(region.base);
  if (find(region.base) || (next != regions_.end() && next->first < region.base + region.size)) return false;
  regions_.emplace(region.base, region);
  return true;
}

Region* AddressSpace::find(uintptr_t address) {
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address - region.base < region.size ? &region : nullptr;
}

const char* AddressSpace::denial(Agent agent, uintptr_t address, hsa_access_permission_t need) {
  const Region* region = find(address);
  if (!region) return agent == kCpu ? nullptr : "page not present";
  if (agent == kCpu || (region->rights.at(agent) & need) == need) return nullptr;
  return region->rights.at(agent) ? "write to a read-only page" : "page not mapped for this device";
}

std::span<char> AddressSpace::reach(Agent agent, uintptr_t address, size_t size,
                                    hsa_access_permission_t need) {
  if (const char* reason = denial(agent, address, need)) fault(agent, address, reason);
  const Region* region = find(address);
  return {region ? region->bytes + (address - region->base) : reinterpret_cast<char*>(address),
          std::min(size, kPage - address % kPage)};
}

bool AddressSpace::is_peer_memory(Agent agent, uintptr_t address) {
  const Region* region = find(address);
  return agent != kCpu && region && region->owner != kCpu && region->owner != agent;
}

// Page by page from the low end, so that an overlapping copy upwards reads what it has just written.
void AddressSpace::copy(Agent agent, uintptr_t destination, uintptr_t source, size_t size) {
  for (size_t done = 0; done < size;) {
    const auto from = reach(agent, source + done, size - done, HSA_ACCESS_PERMISSION_RO);
    const auto to = reach(agent, destination + done, from.size(), HSA_ACCESS_PERMISSION_WO);
    std::memmove(to.data(), from.data(), to.size());
    if (peer_path() == PeerPath::kCorrupt &&
        (is_peer_memory(agent, source + done) || is_peer_memory(agent, destination + done))) {
      std::fill(to.begin(), to.end(), '\xff');
    }
    done += to.size();
  }
}

void AddressSpace::fill(Agent agent, uintptr_t destination, size_t size, std::span<const char> pattern) {
  for (size_t done = 0; done < size;) {
    for (char& byte : reach(agent, destination + done, size - done, HSA_ACCESS_PERMISSION_WO)) {
      byte = pattern[done++ % pattern.size()];
    }
  }
}

void AddressSpace::read(Agent agent, uintptr_t source, std::span<char> into) {
  for (char& byte : into) byte = reach(agent, source++, 1, HSA_ACCESS_PERMISSION_RO)[0];
}

}  // namespace hsa_standin
