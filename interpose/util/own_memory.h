// Looks at the process's own memory through the kernel, so that a bad address is an answer and not a fault.
// It uses only the plainest system calls, since a sandbox may kill the process for any other.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/core/geometry.h"

namespace memguard {

Size page_size();
Range pages_of(Range range);

// Reads `size` bytes, at most a page. False if any of them cannot be read.
bool copy_without_fault(void* destination, const void* source, size_t size);

struct HostMapping {
  Range range;
  Access access = Access::none;
};
// Those that touch `range`, in order; nothing if the kernel will not tell. No page is touched, so this is
// also right of pages that only the program itself can read, or that a read would change.
std::optional<std::vector<HostMapping>> host_mappings(Range range);

// The same for the many questions of one call. It reads the kernel's list at most twice.
class HostMappings {
 public:
  std::optional<std::span<const HostMapping>> touching(Range range);
  // The first named byte within `part` to which the host is not known to have the right.
  std::optional<Address> first_without(Access access, const Rows& rows, Range part);

 private:
  std::optional<std::vector<HostMapping>> list_;
  Address read_up_to_ = 0;
};

bool all_bytes_equal(const Rows& rows);

}  // namespace memguard
