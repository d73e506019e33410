#include "interpose/races/kernels.h"

#include "analysis/core/text/text.h"
#include "interpose/process/runtime.h"

namespace memguard {

Maker maker_of(const Stack& stack) {
  for (const Frame& frame : by_language(stack).native) {
    const auto is_any = [file = file_name(frame.module)](std::initializer_list<std::string_view> prefixes) {
      return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return file.starts_with(prefix); });
    };
    if (is_any({"libcudart", "libcuda.", "libamdhip64"})) continue;
    if (is_any({"libcublas", "libcudnn", "libcusolver", "libcusparse", "libcufft", "libcurand", "libcutensor",
                "libnccl", "libnpp", "libnvjpeg", "librocblas", "libhipblas", "libMIOpen", "librccl"}))
      return Maker::vendor;
    // The last two are CuPy's, for its reductions and sorts.
    return is_any({"libtorch_cuda", "libtorch_hip", "cub.cpython", "thrust.cpython"}) ? Maker::framework
                                                                                      : Maker::program;
  }
  return Maker::program;
}

const Kernel& Kernels::find(ThreadState& thread, Handle handle, bool launched,
                            FunctionRef<KernelFacts()> describe) {
  if (const Kernel* kernel = recent(thread, handle)) return *kernel;
  const uint64_t epoch = epoch_;
  const auto found = [&](const Kernel& kernel) -> const Kernel& {
    thread.kernels.line_for(handle) = {handle ^ epoch, &kernel};
    return kernel;
  };
  std::unique_lock lock(mutex_);
  if (const auto known = current_.find(handle); known != current_.end()) return found(*known->second);
  if (all_.size() >= kMostKernels) return found(unnamed_);
  lock.unlock();
  const KernelFacts facts = describe();
  const Stack callers = launched ? StackStore::nearest_callers(thread.stacks) : Stack{};
  const std::string_view launcher = callers.empty() ? "" : file_name(callers[0].module);
  const bool is_tritons = launcher.starts_with("__triton_launcher") || launcher.starts_with("cuda_utils.");
  lock.lock();
  const Kernel& kernel = all_.try_emplace({facts.symbol, facts.parameters}, facts.symbol, facts.parameters,
                                          maker_of(callers), is_tritons)
                             .first->second;
  if (epoch == epoch_) current_[handle] = &kernel;
  return found(kernel);
}

void Kernels::forget_handles() {
  const std::lock_guard lock(mutex_);
  current_.clear();
  epoch_ += kEpochStep;
}

}  // namespace memguard
