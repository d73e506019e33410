// Stands in for PyTorch's caching allocator, with the names, layouts and order of calls that memguard relies
// on.
#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tests/frontends/pools/c10.h"

namespace c10::HOME {
struct TraceEntry {
  int action;
  int8_t device;
  size_t address;
  std::shared_ptr<int> context;
  size_t stream;
  size_t size;
};
}  // namespace c10::HOME
using Tracker = std::function<void(const c10::HOME::TraceEntry&)>;

namespace c10::cuda::CUDACachingAllocator {
struct CUDAAllocator {
  virtual ~CUDAAllocator() = default;
  virtual void emptyCache() { throw std::logic_error("the wrong slot"); }
  virtual void attachAllocatorTraceTracker(Tracker tracker) = 0;
};
CUDAAllocator* allocator = nullptr;
}  // namespace c10::cuda::CUDACachingAllocator
namespace caching = c10::cuda::CUDACachingAllocator;

namespace torch::cuda::CUDAPluggableAllocator {
struct CUDAPluggableAllocator : caching::CUDAAllocator {
  void attachAllocatorTraceTracker(Tracker tracker) override;
};
void CUDAPluggableAllocator::attachAllocatorTraceTracker(Tracker) { throw std::logic_error("not supported"); }
}  // namespace torch::cuda::CUDAPluggableAllocator

namespace {

std::recursive_mutex g_mutex;
std::vector<Tracker> g_trackers;
std::string_view g_way;
CUdeviceptr g_next = 0;
std::map<CUdeviceptr, int64_t> g_sizes;
std::multimap<int64_t, CUdeviceptr> g_cached;

struct NativeCachingAllocator : caching::CUDAAllocator {
  void attachAllocatorTraceTracker(Tracker tracker) override {
    const std::lock_guard lock(g_mutex);
    g_trackers.push_back(std::move(tracker));
  }
};

void tell(int action, CUdeviceptr block, size_t requested, size_t stream, int64_t change) {
  // In a moved layout, a small number lies where the size did.
  for (const Tracker& tracker : g_trackers)
    tracker({action, 0, block, {}, stream, g_way == "moved" ? 1 : requested});
  if (g_way != "silent")
    c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(block), change, 1, 2, {1, 0});
}

}  // namespace

extern "C" {

// `way` is native, moved, pluggable or silent.
void torch_start(const char* way) {
  g_way = way;
  caching::allocator = g_way == "pluggable"
                           ? new torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator
                           : static_cast<caching::CUDAAllocator*>(new NativeCachingAllocator);
  cuMemAlloc(&g_next, 2 << 20);
}

CUdeviceptr torch_allocate(size_t size, size_t stream) {
  const std::lock_guard lock(g_mutex);
  const auto rounded = static_cast<int64_t>((size + 511) / 512 * 512);
  const auto cached = g_cached.extract(rounded);
  const CUdeviceptr block = cached ? cached.mapped() : (g_next += rounded) - rounded;
  g_sizes[block] = rounded;
  tell(0, block, size, stream, rounded);
  return block;
}

// As from a pool that never splits a block.
CUdeviceptr torch_allocate_unsplit(size_t size) {
  constexpr int64_t kWhole = 1 << 20;
  const std::lock_guard lock(g_mutex);
  g_sizes[g_next] = kWhole;
  tell(0, g_next, size, 0, kWhole);
  return (g_next += kWhole) - kWhole;
}

// Past a limit of its own, it does not ask the driver. Otherwise it empties its cache, and asks again.
void torch_run_out(int64_t size, bool asks_driver) {
  const std::lock_guard lock(g_mutex);
  CUdeviceptr none = 0;
  if (asks_driver && cuMemAlloc(&none, size) != CUDA_SUCCESS) cuMemAlloc(&none, size);
  c10::reportOutOfMemoryToProfiler(size, 1, 2, {1, 0});
}

// As its cudaMallocAsync backend does. `file` is where the error is made. True if that has its whole text.
bool torch_throw(const char* file, bool asks_driver) {
  const std::string message =
      "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 1.50 "
      "MiB\n"
      "Requested               : 1024.00 GiB\nDevice limit            : 80.00 GiB";
  CUdeviceptr none = 0;
  if (asks_driver) cuMemAlloc(&none, (size_t{1} << 40) - 1000);
  return c10::OutOfMemoryError({"mallocAsync", file, 7}, message).text == message + '7';
}

void torch_free(CUdeviceptr block) {
  const std::lock_guard lock(g_mutex);
  g_cached.emplace(g_sizes[block], block);
  tell(1, block, g_sizes[block], 0, -g_sizes[block]);
}

}  // extern "C"
