#include "tests/simulators/cuda/heap.h"

#include "tests/simulators/cuda/device.h"

namespace memguard::sim {
namespace {

constexpr size_t kLargestSmallBlock = kGranule / 2;

using Slabs = std::map<Address, const Slab*>;

}  // namespace

Slab::Slab(size_t size, CUdevice device)
    : addresses_(size),
      backing_(device == kNoDevice ? std::make_shared<Backing>(addresses_)
                                   : std::make_shared<Backing>(addresses_.size(), device)) {
  global<Slabs>()[base()] = this;
}

Slab::~Slab() { global<Slabs>().erase(base()); }

const Slab* Slab::find(Address address) {
  const auto after = global<Slabs>().upper_bound(address);
  if (after == global<Slabs>().begin()) return nullptr;
  const Slab* slab = std::prev(after)->second;
  return address - slab->base() < slab->backing()->size() ? slab : nullptr;
}

Lease::Lease(std::shared_ptr<Heap> heap, size_t size)
    : heap_(std::move(heap)), size_(round_up(size, kAlignment)) {
  require(size <= kDeviceMemory, CUDA_ERROR_OUT_OF_MEMORY);
  if (size_ > kLargestSmallBlock) {
    slab_ = std::make_shared<Slab>(size_, heap_->device_);
    address_ = slab_->base();
  } else if (const std::optional<Address> place = heap_->free_.take(size_)) {
    address_ = *place;
    slab_ = heap_->shared_slabs_.at(address_ / kGranule * kGranule);
  } else {
    slab_ = std::make_shared<Slab>(kGranule, heap_->device_);
    address_ = slab_->base();
    heap_->shared_slabs_[address_] = slab_;
    heap_->free_.give(address_ + size_, kGranule - size_);
  }
}

Lease::~Lease() {
  if (size_ <= kLargestSmallBlock) heap_->free_.give(address_, size_);
}

}  // namespace memguard::sim
