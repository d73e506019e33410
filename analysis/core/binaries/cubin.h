// The source lines of a CUDA module. libdw cannot give them: every kernel's rows begin at address 0, and only
// a relocation says whose they are. Nor need libdw be installed.
#pragma once

#include <map>
#include <span>

#include "analysis/core/stack.h"

namespace memguard {

class Cubin {
 public:
  // It copies what it needs. Anything that is no cubin has no lines.
  explicit Cubin(std::span<const std::byte> image);

  // The line at that offset in a kernel, and then those that it was inlined into. Empty if it is not known.
  Stack lines_at(const std::string& kernel, uint64_t offset) const;
  // Kernels that the device launches get no data of their own from a tool.
  bool launches_kernels() const { return launches_kernels_; }

 private:
  std::vector<std::byte> table_;            // .debug_line
  std::map<std::string, uint64_t> starts_;  // in it, of each kernel's first address
  bool launches_kernels_ = false;
};

}  // namespace memguard
