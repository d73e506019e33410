// The kernels that have been launched, by their handles.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "interpose/process/thread_state.h"

namespace memguard {

// What a vendor tells of a kernel. Either may be empty.
struct KernelFacts {
  std::string symbol;
  std::vector<Parameter> parameters;
};

// Whose code has made a call, by the first native frame outside the vendor's runtime.
Maker maker_of(const Stack& stack);

class Kernels {
 public:
  // It lasts as long as the process. `describe` is called with no lock held. The caller of one that is being
  // `launched` tells its maker.
  const Kernel& find(ThreadState& thread, Handle handle, bool launched, FunctionRef<KernelFacts()> describe);
  // Null unless the thread has found it lately.
  [[gnu::always_inline]] static const Kernel* recent(ThreadState& thread, Handle handle) {
    const KernelCache::Line& line = thread.kernels.line_for(handle);
    if (line.key != (handle ^ epoch_.load(std::memory_order_acquire))) return nullptr;
    if (line.kernel == nullptr) __builtin_unreachable();
    return line.kernel;
  }
  // Code has been unloaded, and its handles may come back as others'.
  void forget_handles();

 private:
  // Further ones have no name and no parameters.
  static constexpr size_t kMostKernels = 1 << 16;

  // It changes in all its bits, so that no handle is taken for one of an earlier epoch.
  static constexpr uint64_t kEpochStep = 0x9e3779b97f4a7c15;
  static inline constinit std::atomic<uint64_t> epoch_{kEpochStep};
  std::mutex mutex_;
  std::unordered_map<Handle, const Kernel*> current_;
  // A graph's node has another handle than the launch that it was captured from.
  std::map<std::pair<std::string, std::vector<Parameter>>, Kernel> all_;
  const Kernel unnamed_{"", {}};
};

}  // namespace memguard
