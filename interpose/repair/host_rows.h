// Rows of host memory that the CPU moves, where the driver would read them too early or use the wrong pages.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "analysis/core/geometry.h"
#include "analysis/memory/table.h"

namespace memguard {

// The program's rows, and the place in which they lie packed.
struct PackedRows {
  Rows rows;
  Extent extent;
  Address packed;

  Endpoint endpoint() const { return {packed, Claim::host, extent.width, extent.height}; }
  void gather() const {
    for (Size row = 0; row < extent.rows(); ++row)
      std::memcpy(pointer_to(packed + row * extent.width), pointer_to(rows.start_of(row)), extent.width);
  }
  void scatter() const {
    for (Size row = 0; row < extent.rows(); ++row)
      std::memcpy(pointer_to(rows.start_of(row)), pointer_to(packed + row * extent.width), extent.width);
  }
};

// Pageable memory for the length of one repair.
class HostBuffers {
 public:
  // 0 if there is none. The host may well hand out the addresses of a stale registration, which are no use.
  Address allocate(const Table& table, Size bytes) {
    for (;;) {
      const Address address = address_of(owned_.emplace_back(std::malloc(bytes), std::free).get());
      if (address == 0 || table.view().live_at(address) == nullptr) return address;
    }
  }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> owned_;
};

}  // namespace memguard
