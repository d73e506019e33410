#include "tests/simulators/cuda/pages.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/simulators/cuda/device.h"

namespace memguard::sim {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// Device addresses come from a zone that the host rarely uses (and that the sanitizers allow), so that the
// simulator's own mappings never land on a freed one.
struct Zone : FreeRanges {
  Zone() : FreeRanges(SIZE_MAX) { give(0x7e90'0000'0000, size_t{256} << 30); }
};

std::array<size_t, kDevices> used_bytes;

std::byte* map(void* address, size_t size, int protection, int flags, int file = -1) {
  void* pages = mmap(address, size, protection, flags, file, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(pages);
}

}  // namespace

void FreeRanges::insert(Address address, size_t size) {
  if (size == 0) return;
  by_address_.emplace(address, size);
  by_size_.emplace(size, address);
}

void FreeRanges::erase(Address address, size_t size) {
  by_address_.erase(address);
  by_size_.erase({size, address});
}

std::optional<Address> FreeRanges::take(size_t size) {
  const auto best = by_size_.lower_bound({size, 0});
  if (best == by_size_.end()) return std::nullopt;
  const Address address = best->second;
  take_at(address, size);
  return address;
}

bool FreeRanges::take_at(Address address, size_t size) {
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return false;
  const auto [start, length] = *std::prev(after);
  if (size > length || address - start > length - size) return false;
  erase(start, length);
  insert(start, address - start);
  insert(address + size, start + length - address - size);
  return true;
}

void FreeRanges::give(Address address, size_t size) {
  const auto next = by_address_.find(address + size);
  if (next != by_address_.end() && next->first % fence_ != 0) {
    size += next->second;
    erase(next->first, next->second);
  }
  const auto after = by_address_.lower_bound(address);
  if (after != by_address_.begin() && address % fence_ != 0) {
    const auto [start, length] = *std::prev(after);
    if (start + length == address) {
      erase(start, length);
      return insert(start, length + size);
    }
  }
  insert(address, size);
}

AddressRange::AddressRange(size_t size, size_t alignment, Address hint) : size_(round_up(size, kGranule)) {
  require(size_ >= size && size_ < size_t{1} << 47, CUDA_ERROR_OUT_OF_MEMORY);
  alignment = std::max(alignment, kGranule);
  if (hint != 0 && hint % alignment == 0 && try_place(hint, global<Zone>().take_at(hint, size_))) return;
  if (alignment == kGranule) {
    // A place that the host has taken over is left out of the zone from then on.
    const std::optional<Address> place = global<Zone>().take(size_);
    if (place && try_place(*place, true)) return;
  }
  const Address start = address_of(map(nullptr, size_ + alignment, PROT_NONE, kAnonymous));
  base_ = round_up(start, alignment);
  if (base_ > start) munmap(pointer_to(start), base_ - start);
  munmap(pointer_to(base_ + size_), start + alignment - base_);
}

bool AddressRange::try_place(Address address, bool from_zone) {
  std::byte* pages = map(pointer_to(address), size_, PROT_NONE, kAnonymous);
  if (address_of(pages) != address) {
    munmap(pages, size_);
    return false;
  }
  base_ = address;
  from_zone_ = from_zone;
  return true;
}

AddressRange::~AddressRange() {
  munmap(pointer_to(base_), size_);
  if (from_zone_) global<Zone>().give(base_, size_);
}

Backing::Backing(size_t size, CUdevice device) : size_(size), device_(device) {
  require(size <= kDeviceMemory - (device != kNoDevice ? used(device) : 0), CUDA_ERROR_OUT_OF_MEMORY);
  bytes_ = map(nullptr, size, kReadWrite, kAnonymous);
  if (device != kNoDevice) used_bytes[device] += size;
}

Backing::Backing(const AddressRange& addresses) : size_(addresses.size()) {
  require(size_ <= kDeviceMemory, CUDA_ERROR_OUT_OF_MEMORY);
  bytes_ = map(nullptr, size_, kReadWrite, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE);
  // With an old size of 0, this maps shared pages a second time.
  if (syscall(SYS_mremap, bytes_, size_t{0}, size_, MREMAP_MAYMOVE | MREMAP_FIXED, addresses.base()) == -1) {
    munmap(bytes_, size_);
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
}

Backing::Backing(size_t size, File file)
    : bytes_(map(nullptr, size, kReadWrite, MAP_SHARED, file.descriptor)), size_(size) {}

Backing::~Backing() {
  munmap(bytes_, size_);
  if (device_ != kNoDevice) used_bytes[device_] -= size_;
  if (file_ >= 0) close(file_);
}

int Backing::share() {
  if (file_ >= 0) return file_;
  // By number, since the simulator is also built for glibc 2.17.
  const int file = static_cast<int>(syscall(SYS_memfd_create, "cudasim", MFD_CLOEXEC));
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  if (ftruncate(file, static_cast<off_t>(size_)) != 0) {
    close(file);
    fail(CUDA_ERROR_OPERATING_SYSTEM);
  }
  copy_written_pages(Backing(size_, File{file}).bytes(), bytes_, size_);
  map(bytes_, size_, kReadWrite, MAP_SHARED | MAP_FIXED, file);
  return file_ = file;
}

size_t Backing::used(CUdevice device) { return used_bytes[device]; }

void map_over(Address address, size_t size, int protection, int file) {
  const int flags = MAP_FIXED | (file >= 0 ? MAP_SHARED : kAnonymous);
  require(syscall(SYS_mmap, address, size, protection, flags, file, off_t{0}) != -1,
          CUDA_ERROR_OUT_OF_MEMORY);
}

void copy_written_pages(std::byte* to, const std::byte* from, size_t size) {
  static constexpr std::array<std::byte, kHostPage> kZeros{};
  for (size_t offset = 0; offset < size; offset += kHostPage) {
    if (std::memcmp(from + offset, kZeros.data(), kHostPage) != 0)
      std::memcpy(to + offset, from + offset, kHostPage);
  }
}

}  // namespace memguard::sim
