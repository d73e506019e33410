// The kernels that have been launched, by their handles.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "analysis/order/kernel.h"
#include "interpose/util/function_ref.h"

namespace memguard {

// What a vendor tells of a kernel. Either may be empty.
struct KernelFacts {
  std::string symbol;
  std::vector<Parameter> parameters;
};

class Kernels {
 public:
  // It lasts as long as the process. `describe` is called with no lock held.
  const Kernel& find(KernelCache& cache, Handle handle, FunctionRef<KernelFacts()> describe) {
    KernelCache::Line& line = cache.line_for(handle);
    const uint64_t epoch = epoch_.load(std::memory_order_acquire);
    if (line.handle != handle || line.epoch != epoch)
      line = {handle, epoch, &look_up(handle, epoch, describe)};
    return *line.kernel;
  }
  // Code has been unloaded, and its handles may come back as others'.
  void forget_handles();

 private:
  // Further ones have no name and no parameters.
  static constexpr size_t kMostKernels = 1 << 16;

  [[gnu::noinline]] const Kernel& look_up(Handle handle, uint64_t epoch, FunctionRef<KernelFacts()> describe);

  std::atomic<uint64_t> epoch_{1};
  std::mutex mutex_;
  std::unordered_map<Handle, const Kernel*> current_;
  // One that outlives another's unloading is found here again, with all that was learned of it.
  std::map<std::tuple<Handle, std::string, std::vector<Parameter>>, Kernel> all_;
  const Kernel unnamed_{"", {}};
};

}  // namespace memguard
