// Tables and transfers for the unit tests, and the slow, plain answers that the real code is compared with.
#pragma once

#include <vector>

#include "analysis/core/geometry.h"
#include "analysis/memory/table.h"
#include "tests/analysis/unit/property.h"

namespace memguard::test {

inline constexpr Address kBase = 0x7f0000000000;
inline constexpr Address kHost = 0x500000000000;
inline constexpr Size kGranule = 2 * kMiB;

class TestTable : public Table {
 public:
  TestTable() : Table({}, TablePlace::in_process, [](const std::string&) {}) {}

  Ending now(StackId stack = kNoStack) const { return {ticket(), stack}; }
  void allocate(Address address, Size size, Kind kind = Kind::plain, uint64_t context = 0) {
    add({.address = address, .size = size, .context = context, .device = 0, .kind = kind});
  }
  void map(Address address, Size size, Access access = Access::write, int device = 0) {
    add({.address = address, .size = size, .device = static_cast<int16_t>(device), .kind = Kind::mapping});
    set_access(Range::of(address, size), mask_of(device), access);
  }
  Address tensor(Address address, Size size = 512) {
    make_block({.address = address, .size = size, .tensor = true});
    return address;
  }
};

inline Transfer linear(Address to, Address from, Size size) { return {{to}, {from}, {size}}; }

// Each named byte, in the order in which it is copied.
inline std::vector<Address> bytes_of(const Endpoint& end, const Extent& extent) {
  std::vector<Address> bytes;
  for (Size z = 0; z < extent.depth; ++z) {
    for (Size y = 0; y < extent.height; ++y) {
      for (Size x = 0; x < extent.width; ++x) {
        bytes.push_back(end.base + ((end.offset.z + z) * end.slice_rows + end.offset.y + y) * end.pitch +
                        end.offset.x + x);
      }
    }
  }
  return bytes;
}

inline Extent any_extent() { return {pick(1, 9), pick(1, 5), pick(1, 4)}; }

inline Endpoint any_endpoint(Address near, Size spread, const Extent& extent) {
  const Offset offset = coin() ? Offset{} : Offset{pick(0, 3), pick(0, 2), pick(0, 1)};
  const Size pitch = offset.x + extent.width + (coin() ? 0 : pick(0, 20));
  return {near + pick(0, spread), Claim::device, pitch, offset.y + extent.height + (coin() ? 0 : pick(0, 2)),
          offset};
}

}  // namespace memguard::test
