// Which 2 MiB granules of the address space have ever held a range of the table.
// One bit test tells that a host pointer is ordinary pageable memory, whatever other threads allocate
// meanwhile.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <new>

#include "analysis/core/address.h"

namespace memguard {

class GranuleBitmap {
 public:
  static constexpr Size kGranule = 2 * kMiB;

  // 8 MiB of addresses, of which only the pages that get a bit take memory.
  GranuleBitmap()
      : words_(static_cast<uint64_t*>(mmap(nullptr, kBits / 8, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (words_ == MAP_FAILED) throw std::bad_alloc();
    madvise(words_, kBits / 8, MADV_NOHUGEPAGE);
  }
  GranuleBitmap(const GranuleBitmap&) = delete;
  GranuleBitmap& operator=(const GranuleBitmap&) = delete;
  ~GranuleBitmap() { munmap(words_, kBits / 8); }

  bool contains(Address address) const {
    const uint64_t bit = address / kGranule;
    return (word(bit).load(std::memory_order_relaxed) >> bit % 64 & 1) != 0;
  }

  bool is_near(Address address) const {
    return address >= lowest_.load(std::memory_order_relaxed) &&
           address <= highest_.load(std::memory_order_relaxed) &&
           (regions_.load(std::memory_order_relaxed) >> address / kRegion % 64 & 1) != 0;
  }

  // One writer at a time. It stores only what changes, so that readers keep their cache lines.
  void add(Range range) {
    if (range.begin < lowest_) lowest_ = range.begin;
    if (range.end > highest_) highest_ = range.end;
    for (Address at = range.begin / kRegion; at <= (range.end - 1) / kRegion && ~regions_ != 0; ++at) {
      if ((regions_ >> at % 64 & 1) == 0) regions_ |= uint64_t{1} << at % 64;
    }
    uint64_t bit = range.begin / kGranule;
    const uint64_t last = std::min((range.end - 1) / kGranule, bit + kBits);
    for (; bit <= last; bit = (bit | 63) + 1) {
      uint64_t mask = ~uint64_t{0} << bit % 64;
      if (last / 64 == bit / 64) mask &= ~uint64_t{0} >> (63 - last % 64);
      const uint64_t old = word(bit).load(std::memory_order_relaxed);
      if ((old | mask) != old) word(bit).store(old | mask, std::memory_order_relaxed);
    }
  }

 private:
  // Addresses above 47 bits share the bits of lower ones, which only costs them a lookup.
  static constexpr uint64_t kBits = (uint64_t{1} << 47) / kGranule;
  static constexpr Size kRegion = Size{1} << 41;

  std::atomic_ref<uint64_t> word(uint64_t bit) const { return std::atomic_ref(words_[bit % kBits / 64]); }

  uint64_t* words_;
  std::atomic<Address> lowest_{kLastAddress};
  std::atomic<Address> highest_{0};
  std::atomic<uint64_t> regions_{0};
};

}  // namespace memguard
