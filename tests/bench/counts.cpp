// The calls whose instructions and cache lines callgrind counts, on the null driver.
#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_START_INSTRUMENTATION check(CUDA_ERROR_NOT_SUPPORTED, "counting without valgrind's headers")
#define CALLGRIND_STOP_INSTRUMENTATION
#endif

#include "include/memguard.h"
#include "tests/bench/bench.h"
#include "tests/frontends/cublas/api.h"

namespace memguard::bench {

void count(const std::string& work, size_t windows, size_t calls) {
  constexpr size_t kWarmUp = 5000;
  constexpr size_t kBlockSize = 4096;
  constexpr int kSide = 32;  // of a matrix that fills a block
  CUstream stream = begin_thread();
  CUfunction kernel = idle_kernel();
  const std::vector<CUdeviceptr> ranges = allocate(10'000);
  const auto hot = [&](size_t i) { return ranges[i % 4 * 2000]; };
  CUdeviceptr pool = 0;
  CALL(cuMemAlloc, &pool, size_t{2} << 20);
  const auto block = [&](size_t i) { return reinterpret_cast<float*>(pool + i * kBlockSize); };
  const std::array<char, 64> payload{};

  // One loop makes all the calls, so that they have one stack.
  const auto repeat = [&](const auto& call) {
    for (size_t i = 0, next = kWarmUp; i < kWarmUp + windows * calls; ++i) {
      if (i == next) {
        CALLGRIND_STOP_INSTRUMENTATION;
        CALLGRIND_START_INSTRUMENTATION;
        next += calls;
      }
      call(i);
    }
    CALLGRIND_STOP_INSTRUMENTATION;
  };
  if (work == "launch") {
    repeat([&, launch = ENTRY(cuLaunchKernel)[true]](size_t i) {
      std::array pointers = {hot(i), hot(i + 1)};
      std::array<void*, 2> arguments = {&pointers[0], &pointers[1]};
      check(launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr), "cuLaunchKernel");
    });
  } else if (work == "upload") {
    repeat([&, upload = ENTRY(cuMemcpyHtoD)[true]](size_t i) {
      check(upload(hot(i), payload.data(), payload.size()), "cuMemcpyHtoD");
    });
  } else if (work == "async-upload") {
    repeat([&, upload = ENTRY(cuMemcpyHtoDAsync)[true]](size_t i) {
      check(upload(hot(i), payload.data(), payload.size(), stream), "cuMemcpyHtoDAsync");
    });
  } else if (work == "block") {
    // Eight are live at a time, and each address comes back, as with a caching allocator.
    repeat([&](size_t i) {
      memguard_block_made(block(i % 64), kBlockSize - 12, stream);
      if (i >= 8) memguard_block_ended(block((i - 8) % 64));
    });
  } else if (work == "gemm") {
    for (size_t i = 0; i < 3; ++i) memguard_block_made(block(i), kBlockSize, stream);
    const float alpha = 1, beta = 0;
    const Entry<decltype(cublasSgemm_v2)> gemm{look_up("cublasSgemm_v2", "libcublas.so.13")};
    repeat([&](size_t) {
      check(CUresult(gemm[true](reinterpret_cast<Blas>(stream), 0, 0, kSide, kSide, kSide, &alpha, block(0),
                                kSide, block(1), kSide, &beta, block(2), kSide)),
            "cublasSgemm");
    });
  } else {
    check(CUDA_ERROR_NOT_FOUND, work.c_str());
  }
}

}  // namespace memguard::bench
