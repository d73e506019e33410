// Allocation: small blocks share a granule, 512 bytes apart, and a large block has granules of its own.
#pragma once

#include <memory>

#include "tests/simulators/cuda/pages.h"

namespace memguard::sim {

constexpr size_t kAlignment = 512;

/// Addresses with memory behind them. It knows nothing of the blocks in it, and nor does a GPU.
class Slab {
 public:
  /// With kNoDevice, the CPU can use it.
  Slab(size_t size, CUdevice device);
  Slab(const Slab&) = delete;
  ~Slab();

  Address base() const { return addresses_.base(); }
  const std::shared_ptr<Backing>& backing() const { return backing_; }

  static const Slab* find(Address address);

 private:
  AddressRange addresses_;
  std::shared_ptr<Backing> backing_;
};

class Heap;

/// One block, which goes back to its heap with this object.
class Lease {
 public:
  Lease(std::shared_ptr<Heap> heap, size_t size);
  Lease(const Lease&) = delete;
  ~Lease();

  Address address() const { return address_; }
  const Slab& slab() const { return *slab_; }

 private:
  std::shared_ptr<Heap> heap_;
  std::shared_ptr<Slab> slab_;
  Address address_ = 0;
  size_t size_;
};

class Heap {
 public:
  explicit Heap(CUdevice device) : device_(device) {}

 private:
  friend class Lease;

  CUdevice device_;
  FreeRanges free_{kGranule};
  std::map<Address, std::shared_ptr<Slab>> shared_slabs_;
};

}  // namespace memguard::sim
