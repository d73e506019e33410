// As much of PTX as can be honoured without running it.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace memguard::sim {

enum class KernelBody { kReturns, kTraps };

struct Ptx {
  struct Global {
    size_t size = 0;
    std::vector<std::byte> initial;
  };

  std::map<std::string, Global> globals;
  std::map<std::string, KernelBody> kernels;
};

/// Fails with "JIT compiler not found" for a kernel that does anything but return or trap.
Ptx parse_ptx(const char* text);

}  // namespace memguard::sim
