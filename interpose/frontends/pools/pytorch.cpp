// PyTorch's caching allocator tells its profiler of every block, through a function in another library, which
// a preload can stand in front of. That gives the rounded size. The requested size and the stream come from a
// tracker, which the allocator calls just before, in the same thread.
#include <algorithm>
#include <functional>

#include "analysis/core/text/text.h"
#include "interpose/attach/loader.h"
#include "interpose/calls/tracker.h"
#include "interpose/frontends/pools/allocator_hooks.h"

// c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device)
#define MEMGUARD_TORCH_REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
// c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, c10::Device)
#define MEMGUARD_TORCH_SHORTAGE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

namespace memguard::pools {
namespace {

struct Device {
  int8_t type;
  int8_t index;

  bool is_gpu() const { return type == 1 || type == 6; }  // CUDA, HIP
};

// The head of a TraceEntry, from 2.4 to 2.11.
struct TraceEntry {
  static constexpr int kAllocate = 0;

  int action;
  int8_t device;
  Address address;
  std::array<void*, 2> context;
  Handle stream;
  Size size;
};
using TraceTracker = std::function<void(const TraceEntry&)>;

constexpr std::string_view kAllocator = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
// The native allocator's methods have no exported names. This class has the same base, and so the same slots.
constexpr std::string_view kPluggable = "N5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator";
constexpr std::array<std::string_view, 2> kHomesOfTraceEntry = {"4cuda20CUDACachingAllocator",
                                                                "22CachingDeviceAllocator"};

// The tracker's entries are on trial until one has proved their layout. A doubtful one is not believed until
// then.
enum class Sizes : uint8_t { none, on_trial, doubted, requested, rounded };
constinit std::atomic<Sizes> g_sizes{Sizes::none};
// The allocation that this thread is about to report.
constinit thread_local TraceEntry t_traced __attribute__((tls_model("initial-exec"))) = {};

// An object with virtual methods.
struct Allocator {
  void* const* methods;

  // The other backends throw when they are given a tracker.
  bool is_native() const {
    const auto* type = static_cast<const char* const*>(methods[-1]);
    return type != nullptr &&
           std::string_view(type[1]).find("NativeCachingAllocator") != std::string_view::npos;
  }
};

Allocator* current_allocator() {
  const auto* variable = static_cast<Allocator* const*>(find_export(kAllocator).address);
  return variable != nullptr ? *variable : nullptr;
}

std::optional<size_t> slot_of_attach() {
  constexpr size_t kHead = 2;  // of a table of methods
  const Export table = find_export(concat("_ZTV", kPluggable, 'E'));
  if (table.size <= kHead * sizeof(void*)) return std::nullopt;
  const auto slots =
      std::span(static_cast<void* const*>(table.address), table.size / sizeof(void*)).subspan(kHead);
  for (const std::string_view home : kHomesOfTraceEntry) {
    void* method = find_export(concat("_Z", kPluggable, "27attachAllocatorTraceTrackerESt8functionIFvRKN3c10",
                                      home, "10TraceEntryEEE"))
                       .address;
    if (method != nullptr && std::ranges::count(slots, method) == 1)
      return std::ranges::find(slots, method) - slots.begin();
  }
  return std::nullopt;
}

// This takes each device's lock while the thread holds one. They are recursive, and the allocator itself
// takes a second only to free a block, of which there has been none yet.
bool attach_tracker() {
  Allocator* allocator = current_allocator();
  const std::optional<size_t> slot =
      allocator != nullptr && allocator->is_native() ? slot_of_attach() : std::nullopt;
  if (!slot) return false;
  reinterpret_cast<void (*)(Allocator*, TraceTracker)>(allocator->methods[*slot])(
      allocator, [](const TraceEntry& entry) {
        if (entry.action == TraceEntry::kAllocate) t_traced = entry;
      });
  return true;
}

[[gnu::noinline]] void attach_once() {
  static constinit std::atomic<bool> tried{false};
  if (tried.exchange(true)) return;
  shielded(*Runtime::current(), [] {
    if (!attach_tracker()) g_sizes = Sizes::rounded;
  });
}

// The first tensor is traced only if the tracker is there by the time that its pool is.
[[gnu::constructor]] void attach_at_first_growth() {
  g_pool_may_grow = [](const Stack& callers) {
    const auto is_allocators = [](const Frame& frame) {
      return file_name(frame.module).starts_with("libc10_");
    };
    if (blocks_are_on() && std::ranges::any_of(callers, is_allocators)) attach_once();
  };
}

// Only a large size that is nearly the reported one proves the layout: a small number could lie anywhere.
[[gnu::noinline]] bool passes_trial(Sizes sizes, Size requested, Size reported) {
  // The allocator may round up to a power of two, and leaves a small remainder unsplit.
  const bool is_near =
      requested != 0 && reported - requested <= requested + (requested <= kMiB ? kKiB : 32 * kMiB);
  const Sizes next = !is_near ? Sizes::doubted : requested > kKiB ? Sizes::requested : sizes;
  g_sizes.compare_exchange_strong(sizes, next);
  return next != Sizes::doubted;
}

void allocated(NewBlock block, Device device) {
  const TraceEntry entry = std::exchange(t_traced, {});
  Sizes sizes = g_sizes.load(std::memory_order_relaxed);
  if (sizes == Sizes::none && g_sizes.compare_exchange_strong(sizes, Sizes::on_trial)) {
    sizes = Sizes::on_trial;
    attach_once();
  }
  if (entry.address != 0 || entry.size != 0) {
    const bool agrees =
        entry.address == block.address && entry.device == device.index && entry.size - 1 < block.size;
    if (sizes == Sizes::requested ? agrees : passes_trial(sizes, agrees ? entry.size : 0, block.size)) {
      block.size = entry.size;
      block.stream = entry.stream;
      block_made(block);
      return may_fill(block);
    }
  }
  block_made(block);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void report_to_profiler(void* block, int64_t size,
                                                                  size_t allocated_bytes,
                                                                  size_t reserved_bytes,
                                                                  Device device) asm(MEMGUARD_TORCH_REPORT);

void report_to_profiler(void* block, int64_t size, size_t allocated_bytes, size_t reserved_bytes,
                        Device device) {
  static constinit NextExport<decltype(report_to_profiler)> next(MEMGUARD_TORCH_REPORT);
  if (device.is_gpu() && (g_sizes.load(std::memory_order_relaxed) != Sizes::none || blocks_are_on())) {
    if (size > 0)
      allocated({.address = address_of(block), .size = static_cast<Size>(size), .tensor = true}, device);
    if (size < 0) block_ended(address_of(block));
  }
  if (auto* report = next.get()) report(block, size, allocated_bytes, reserved_bytes, device);
}

extern "C" [[gnu::visibility("default")]] void report_shortage(int64_t size, size_t allocated_bytes,
                                                               size_t reserved_bytes,
                                                               Device device) asm(MEMGUARD_TORCH_SHORTAGE);

void report_shortage(int64_t size, size_t allocated_bytes, size_t reserved_bytes, Device device) {
  static constinit NextExport<decltype(report_shortage)> next(MEMGUARD_TORCH_SHORTAGE);
  if (device.is_gpu()) block_refused("PyTorch's allocation", device.index, size);
  if (auto* report = next.get()) report(size, allocated_bytes, reserved_bytes, device);
}

std::string_view pytorch_note(Runtime& runtime) {
  if (g_sizes == Sizes::rounded || g_sizes == Sizes::doubted) {
    return "this PyTorch's allocator has no tracker that memguard knows, so its blocks had their rounded "
           "sizes and no streams";
  }
  // Any backend calls the driver from libc10_cuda or libc10_hip.
  if (g_sizes != Sizes::none || !runtime.stacks.has_met("libc10_")) return {};
  return "PyTorch's allocator told of no blocks, so only its allocations were checked";
}

}  // namespace memguard::pools
