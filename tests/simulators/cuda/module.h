// Loaded code, and the launches that name it.
#pragma once

#include "tests/simulators/cuda/ptx.h"
#include "tests/simulators/cuda/tool.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {

/// A kernel as one context has it.
struct Function {
  std::shared_ptr<const Ptx::Kernel> code;
  CUmodule module = nullptr;
  Context* context = nullptr;
  CUkernel kernel = nullptr;  // if it came from a library
};

/// What a launch's handle means in a context. It may be a CUfunction or a CUkernel.
Function& function_to_launch(CUfunction handle, Context& context);
bool is_library_kernel(CUfunction handle);
std::vector<uint64_t> addresses_of_globals(const Function& function);
void unload_modules(Context& context);

/// A launch's own copy of its arguments, and the lists through which a node gives them back.
struct Launch {
  Function function;
  CUfunction handle = nullptr;
  std::vector<uint64_t> globals;  // the addresses of those that its code names
  // Only the first row of the grid runs, and of each block.
  unsigned blocks = 1;
  unsigned threads = 1;
  std::vector<std::byte> arguments;
  size_t packed_size = 0;
  std::vector<void*> list;  // `kernelParams` or `extra`
};

/// Fails for a function that is not loaded, a launch of an impossible shape, or missing arguments.
Work kernel_work(CUDA_KERNEL_NODE_PARAMS_v3 params, Context& context);
/// `node` is empty unless the launch is a graph's.
Task kernel_task(std::shared_ptr<const Launch> launch, Context& context, Tool::Node node);

}  // namespace memguard::sim
