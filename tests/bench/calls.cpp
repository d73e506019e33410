// What memguard adds to valid calls.
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <random>
#include <thread>

#include "include/memguard.h"
#include "tests/bench/bench.h"

namespace memguard::bench {
namespace {

constexpr int kRounds = 101;
constexpr size_t kHotRanges = 4;
constexpr std::array<char, 64> kPayload{};

// 64 B uploads from pageable memory.
struct Uploads {
  CUstream stream = begin_thread();
  Entry<decltype(cuMemcpyHtoDAsync)> upload = ENTRY(cuMemcpyHtoDAsync);
  Entry<decltype(cuStreamSynchronize)> synchronize = ENTRY(cuStreamSynchronize);

  template <class Target>
  double time(bool guarded, size_t calls, Target target, clockid_t clock = CLOCK_MONOTONIC) const {
    const auto function = upload[guarded];
    const double each = time_each(
        calls, [&](size_t i) { function(target(i), kPayload.data(), kPayload.size(), stream); }, clock);
    check(synchronize[true](stream), "cuStreamSynchronize");
    return each;
  }

  double time_hot(bool guarded, size_t calls, const CUdeviceptr* ranges,
                  clockid_t clock = CLOCK_MONOTONIC) const {
    return time(
        guarded, calls, [&](size_t i) { return ranges[i % kHotRanges * 2000]; }, clock);
  }
};

double resident_bytes() {
  std::array<char, 128> text{};
  std::FILE* file = std::fopen("/proc/self/statm", "r");
  if (file == nullptr || std::fgets(text.data(), text.size(), file) == nullptr)
    check(CUDA_ERROR_FILE_NOT_FOUND, "/proc/self/statm");
  std::fclose(file);
  char* second = nullptr;
  std::strtod(text.data(), &second);
  return std::strtod(second, nullptr) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// Each level is a function of its own, with no frame pointer.
template <int kDepth, class Work>
[[gnu::noinline]] double at_depth(const Work& work) {
  double result = 0;
  if constexpr (kDepth == 0) {
    result = work();
  } else {
    result = at_depth<kDepth - 1>(work);
  }
  asm volatile("" ::: "memory");
  return result;
}

struct PoolPairs {
  CUstream stream = begin_thread();
  Entry<decltype(cuMemAllocAsync)> allocate = ENTRY(cuMemAllocAsync);
  Entry<decltype(cuMemFreeAsync)> free = ENTRY(cuMemFreeAsync);

  double time(bool guarded, size_t calls) const {
    return at_depth<20>([&] {
      return time_each(calls, [&](size_t) {
        CUdeviceptr pointer = 0;
        check(allocate[guarded](&pointer, 4096, stream), "cuMemAllocAsync");
        free[guarded](pointer, stream);
      });
    });
  }
};

// Of a kernel with two pointers, among 4 ranges.
struct Launches {
  CUstream stream = begin_thread();
  std::vector<CUdeviceptr> ranges = allocate(10'000);
  Entry<decltype(cuLaunchKernel)> launch = ENTRY(cuLaunchKernel);
  CUfunction kernel = idle_kernel();

  double time(bool guarded, size_t calls) const {
    const auto function = launch[guarded];
    const double each = at_depth<20>([&] {
      return time_each(calls, [&](size_t i) {
        std::array pointers = {ranges[i % kHotRanges * 2000], ranges[(i + 1) % kHotRanges * 2000]};
        std::array<void*, 2> arguments = {&pointers[0], &pointers[1]};
        function(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
      });
    });
    CALL(cuStreamSynchronize, stream);
    return each;
  }
};

// In processor time, so that it means the same with fewer cores than threads.
void copy_in_threads(const char* name, size_t count, bool with_allocator,
                     const std::vector<CUdeviceptr>& ranges) {
  std::atomic<bool> done{false};
  std::thread allocator([&] {
    for (const PoolPairs pairs; with_allocator && !done;) pairs.time(true, 100);
  });
  std::barrier together(static_cast<ptrdiff_t>(count));
  std::vector<Samples> results(count);
  std::vector<std::thread> threads;
  for (size_t i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      const Uploads uploads;
      results[i] = take_turns(21, [&](bool guarded) {
        together.arrive_and_wait();
        return uploads.time_hot(guarded, 100'000, &ranges[i], CLOCK_THREAD_CPUTIME_ID);
      });
    });
  }
  for (std::thread& thread : threads) thread.join();
  done = true;
  allocator.join();
  Samples all;
  for (const Samples& result : results) {
    all.bare.insert(all.bare.end(), result.bare.begin(), result.bare.end());
    all.guarded.insert(all.guarded.end(), result.guarded.begin(), result.guarded.end());
  }
  print(name, all);
}

}  // namespace

void hot_copies() {
  const Uploads uploads;
  const std::vector<CUdeviceptr> ranges = allocate(10'000);
  print("hot",
        take_turns(3 * kRounds, [&](bool guarded) { return uploads.time_hot(guarded, 500, ranges.data()); }));
}

void random_copies() {
  constexpr size_t kRanges = 1'000'000;
  constexpr size_t kCalls = 10'000;
  const Uploads uploads;
  const double before = resident_bytes();
  std::vector<CUdeviceptr> ranges = allocate(kRanges);
  print("bytes", {{sizeof(CUdeviceptr)}, {(resident_bytes() - before) / kRanges}});
  std::shuffle(ranges.begin(), ranges.end(), std::mt19937_64(1));
  size_t next = 0;
  const auto measure = [&](bool guarded) {
    const CUdeviceptr* targets = &ranges[guarded ? next++ * kCalls % kRanges : 0];
    return uploads.time(guarded, kCalls, [&](size_t i) { return targets[i]; });
  };
  // The first write to a range costs more, since the table notes it.
  print("random-first", take_turns(kRanges / kCalls - 3, measure));
  print("random", take_turns(kRounds, measure));
}

void threaded_copies() {
  begin_thread();
  const std::vector<CUdeviceptr> ranges = allocate(10'000);
  copy_in_threads("one-thread", 1, false, ranges);
  copy_in_threads("threads", 16, false, ranges);
  copy_in_threads("threads-allocating", 16, true, ranges);
}

void pool_pairs() {
  const PoolPairs pairs;
  allocate(10'000);
  print("pool", take_turns(kRounds, [&](bool guarded) { return pairs.time(guarded, 2000); }));
}

void blocks() {
  constexpr size_t kBlocks = 1'000'000;
  constexpr size_t kCalls = 2000;
  const Uploads uploads;
  CUdeviceptr pool = 0;
  CALL(cuMemAlloc, &pool, kBlocks * 512);
  const auto at = [&](size_t i) { return reinterpret_cast<const char*>(pool) + i * 512; };
  // With another size each time, blocks do not fall where the ended ones did.
  size_t round = 0;
  const auto make_and_end = [&](bool guarded, size_t step) {
    return at_depth<20>([&] {
      const double made = time_each(kCalls, [&](size_t i) {
        if (guarded) memguard_block_made(at(i * step), step * 500, nullptr);
      });
      const double ended = time_each(kCalls, [&](size_t i) {
        if (guarded) memguard_block_ended(at(i * step));
      });
      return (made + ended) / 2;
    });
  };
  print("block", take_turns(kRounds, [&](bool guarded) { return make_and_end(guarded, 1); }));
  print("block-split", take_turns(kRounds, [&](bool guarded) {
          return make_and_end(guarded, guarded ? 1 + ++round % 5 : 1);
        }));

  const double before = resident_bytes();
  for (size_t i = 0; i < kBlocks; ++i) memguard_block_made(at(i), 500, nullptr);
  print("block-bytes", {{0}, {(resident_bytes() - before) / kBlocks}});
  print("block-copy", take_turns(kRounds, [&](bool guarded) {
          return uploads.time(guarded, 500, [&](size_t i) { return pool + i % kHotRanges * 2000 * 512; });
        }));
}

void launches() {
  const Launches two_pointers;
  print("launch", take_turns(3 * kRounds, [&](bool guarded) { return two_pointers.time(guarded, 500); }));
}

// Each stream has a range of its own.
void launches_in_streams() {
  const Launches scene;
  for (const size_t count : {10, 1000}) {
    std::vector<CUstream> streams(count);
    for (CUstream& stream : streams) stream = begin_thread();
    print("streams-" + std::to_string(count), take_turns(kRounds, [&](bool guarded) {
            return time_each(2000, [&](size_t i) {
              CUdeviceptr pointer = scene.ranges[i % count];
              std::array<void*, 2> arguments = {&pointer, &pointer};
              scene.launch[guarded](scene.kernel, 1, 1, 1, 1, 1, 1, 0, streams[i % count], arguments.data(),
                                    nullptr);
            });
          }));
  }
}

// Launches, uploads, allocations and frees. The first tenth stands in the place of the bare side.
void endurance() {
  constexpr size_t kParts = 100;
  constexpr size_t kEach = 250'000;
  const Launches kernels;
  const Uploads uploads;
  const PoolPairs pairs;
  Samples times;
  Samples bytes;
  for (size_t part = 0; part < kParts; ++part) {
    const double time = kernels.time(true, kEach) + uploads.time_hot(true, kEach, &kernels.ranges[1]) +
                        pairs.time(true, kEach);
    if (part < kParts / 10) times.bare.push_back(time);
    if (part >= kParts - kParts / 10) times.guarded.push_back(time);
    if (part == kParts / 10) bytes.bare = {resident_bytes()};
  }
  bytes.guarded = {resident_bytes()};
  print("endurance", times);
  print("endurance-bytes", bytes);
}

}  // namespace memguard::bench
