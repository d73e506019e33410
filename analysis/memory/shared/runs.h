// Walks the table along one side of a transfer. The cost follows the ranges touched, not the rows.
#pragma once

#include <optional>

#include "analysis/core/geometry.h"
#include "analysis/memory/table.h"

namespace memguard {

// What lies under the named bytes of a side.
struct Survey {
  std::optional<Address> first_missing;  // not live, or without the right for any device
  uint32_t common_flags = ~0U;           // of all ranges before that byte
  uint32_t any_flags = 0;
  Size runs = 0;  // stretches of adjacent ranges

  bool on_one_device() const { return flag::device(common_flags) == flag::device(any_flags); }
};
// Ranges other than mappings count as missing, unless they were learned from the driver.
Survey survey(const Table::View& table, const Rows& rows, Access access);

// The first named byte in a mapping on which `devices` lack the right.
std::optional<Address> first_without_right(const Table::View& table, const Rows& rows, Access access,
                                           DeviceMask devices);

// How far one call that starts at an address may go.
class Runs {
 public:
  // Looks no further than `limit`.
  Runs(const Table::View& table, Access access, Address limit)
      : table_(table), access_(access), limit_(limit) {}

  // Adjacent mappings of one device form one run if `join` is set. Pageable memory has no end.
  Address end_from(Address address, bool join);

 private:
  const Table::View& table_;
  Access access_;
  Address limit_;
  Range joined_;  // the last answer, which the next question usually falls into
};

}  // namespace memguard
