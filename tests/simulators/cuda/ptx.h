// As much of PTX as can be honoured without running it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace memguard::sim {

enum class KernelBody { kReturns, kTraps, kLoads, kStores, kSpins, kAsserts };

struct Ptx {
  struct Global {
    size_t size = 0;
    std::vector<std::byte> initial;
  };

  struct Parameter {
    size_t offset = 0;
    size_t size = 0;
  };

  struct Assert {
    std::string condition;
    std::string file;
    unsigned line = 0;
    std::string function;
  };

  struct Kernel {
    size_t argument_bytes() const {
      return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    }

    std::string name;
    std::vector<Parameter> parameters;
    KernelBody body = KernelBody::kReturns;
    size_t access_size = 0;  // of a load or store
    Parameter pointer;       // the argument that it goes through
    Parameter value;         // the argument that is stored, or asserted
    Assert assertion;
  };

  std::map<std::string, Global> globals;
  std::map<std::string, std::shared_ptr<const Kernel>> kernels;
};

/// Fails with "JIT compiler not found" for a kernel whose body is none of those above.
Ptx parse_ptx(const char* text);

}  // namespace memguard::sim
