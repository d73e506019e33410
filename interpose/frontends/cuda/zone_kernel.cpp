#include "interpose/frontends/cuda/zone_kernel.h"

namespace memguard::cuda {
namespace {

constexpr const char* kZoneSource =
#include "zone_check.ptx.inc"
    ;
constexpr size_t kQuestionsInLaunch = 16;
constexpr unsigned kThreadsForZones = 256;
static_assert(sizeof(ZoneQuestion) == 32 && kZone == Size{2} * kThreadsForZones &&
              offsetof(ZoneAnswer, state) == 2 * kZone);

}  // namespace

void ZoneKernel::load(Handle context) {
  CUfunction function = driver_.load_kernel(kZoneSource, "memguard_zone_check");
  const std::lock_guard lock(mutex_);
  functions_[context] = function;
}

size_t ZoneKernel::launch(Handle context, std::span<const ZoneQuestion> questions, CUstream stream) {
  std::unique_lock lock(mutex_);
  CUfunction function = functions_[context];
  lock.unlock();
  size_t put = 0;
  while (function != nullptr && put < questions.size()) {
    std::array<ZoneQuestion, kQuestionsInLaunch> some{};
    const std::span part = questions.subspan(put, std::min(some.size(), questions.size() - put));
    std::ranges::copy(part, some.begin());
    void* argument = some.data();
    if (driver_.cuLaunchKernel(function, static_cast<unsigned>(part.size()), 1, 1, kThreadsForZones, 1, 1, 0,
                               stream, &argument, nullptr) != CUDA_SUCCESS)
      break;
    put += part.size();
  }
  return put;
}

void ZoneKernel::forget(Handle context) {
  const std::lock_guard lock(mutex_);
  functions_.erase(context);
}

}  // namespace memguard::cuda
