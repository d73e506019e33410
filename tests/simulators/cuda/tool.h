// For the simulated Sanitizer API, in place of the private tables by which the real one reaches into the
// driver. It attaches with cudasimAttach, and is called under the driver's lock.
#pragma once

#include <cuda.h>

#include <atomic>
#include <functional>

#include "tests/simulators/cuda/ptx.h"

namespace memguard::sim {

class Tool {
 public:
  struct Access {
    size_t instruction = 0;
    uint64_t address = 0;
    size_t size = 0;
    bool reads = false;
    const void* value = nullptr;  // null unless it writes
  };
  /// Where the CPU has a byte that the kernel may use. It fails as the kernel would.
  using Reach = std::function<void*(uint64_t address)>;
  /// What runs before each access to global memory.
  using Patch = std::function<void(const Access&, const Reach&)>;

  virtual ~Tool() = default;

  virtual void module_loaded(CUcontext context, CUmodule module, const Ptx& ptx) = 0;
  virtual void module_unloading(CUcontext context, CUmodule module) = 0;
  virtual void variable_made(CUmodule module, uint64_t address, size_t size) = 0;
  virtual void context_ending(CUcontext context) = 0;
  /// A node of an executable graph.
  struct Node {
    const void* handle = nullptr;
    uint64_t grid = 0;
  };
  virtual void graph_begins() = 0;
  /// Gives nothing for a kernel that is not patched. `node` is empty outside a graph.
  virtual Patch launch_begins(CUmodule module, CUfunction function, const std::string& name, Node node) = 0;
};

inline std::atomic<Tool*> g_tool{nullptr};

}  // namespace memguard::sim
