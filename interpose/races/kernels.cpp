#include "interpose/races/kernels.h"

namespace memguard {

const Kernel& Kernels::look_up(Handle handle, uint64_t epoch, FunctionRef<KernelFacts()> describe) {
  std::unique_lock lock(mutex_);
  if (const auto known = current_.find(handle); known != current_.end()) return *known->second;
  if (all_.size() >= kMostKernels) return unnamed_;
  lock.unlock();
  const KernelFacts facts = describe();
  lock.lock();
  const Kernel& kernel =
      all_.try_emplace({handle, facts.symbol, facts.parameters}, facts.symbol, facts.parameters)
          .first->second;
  if (epoch == epoch_) current_[handle] = &kernel;
  return kernel;
}

void Kernels::forget_handles() {
  const std::lock_guard lock(mutex_);
  current_.clear();
  ++epoch_;
}

}  // namespace memguard
