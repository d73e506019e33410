// Looks at the process's own memory through the kernel, so that a bad address is an error and not a fault.
#pragma once

#include "analysis/checks/checks.h"

namespace memguard {

// Copies `size` bytes, at most a page. False if any of them cannot be read or written.
bool copy_without_fault(void* destination, const void* source, size_t size);
bool host_can_read(Address address);

class OwnMemory : public HostMemory {
 public:
  std::optional<Address> first_without(Access access, const Rows& rows, Range part) const override;
  bool all_bytes_equal(const Rows& rows) const override;
  std::optional<Address> pointer_at(Address address) const override;
};

}  // namespace memguard
