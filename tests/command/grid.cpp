// A small program with the faults that the command's tests and pictures need: `grid SCENE...`.
// Tests find its lines by their text.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "tests/command/must.h"

constexpr size_t kBlock = 2 << 20;

// A reservation in which every other block is mapped, and starts with its own number.
class Grid {
 public:
  [[gnu::noinline]] explicit Grid(size_t blocks) {
    const CUmemLocation device{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
    const CUmemAccessDesc rights{device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(cuMemAddressReserve(&base_, blocks * kBlock, 0, 0, 0));
    for (size_t block = 0; block < blocks; block += 2) {
      CUmemGenericAllocationHandle handle = 0;
      must(cuMemCreate(&handle, kBlock, &properties, 0));
      must(cuMemMap(base_ + block * kBlock, kBlock, 0, handle, 0));
      must(cuMemRelease(handle));
      must(cuMemSetAccess(base_ + block * kBlock, kBlock, &rights, 1));
      must(cuMemsetD8(base_ + block * kBlock, block, 1));
    }
  }

  CUdeviceptr base() const { return base_; }

  [[gnu::always_inline]] CUresult download_column(unsigned char* host, size_t width, size_t rows) const {
    CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = base_, .srcPitch = 2 * kBlock};
    copy.dstMemoryType = CU_MEMORYTYPE_HOST;
    copy.dstHost = host;
    copy.dstPitch = width;
    copy.WidthInBytes = width;
    copy.Height = rows;
    return cuMemcpy2D(&copy);
  }

 private:
  CUdeviceptr base_ = 0;
};

[[gnu::noinline]] void save_column(int times) {
  const Grid grid(6);
  unsigned char column[2] = {9, 9};
  CUresult result = CUDA_SUCCESS;
#pragma GCC unroll 1  // each copy of the call would be a site of its own
  for (int step = 0; step < times; ++step) result = grid.download_column(column, 1, 2);
  std::printf("result=%d\ncolumn=%d,%d\nbase=%#llx\n", result, column[0], column[1], grid.base());
}

[[gnu::noinline]] void save_tall_column() {
  const Grid tall(400);
  std::vector<unsigned char> rows(200 * kBlock / 4);
  std::printf("result=%d\n", tall.download_column(rows.data(), kBlock / 4, 200));
}

[[gnu::noinline]] void read_across_hole() {
  const Grid holed(4);
  std::vector<char> host(kBlock * 3 / 2);
  std::printf("result=%d\n", cuMemcpyDtoH(host.data(), holed.base(), host.size()));
}

[[gnu::noinline]] void upload_weights() {
  const std::vector<float> weights(300);
  CUdeviceptr layer = 0;
  must(cuMemAlloc(&layer, 100 * sizeof(float)));
  std::printf("result=%d\n", cuMemcpyHtoD(layer, weights.data(), 300 * sizeof(float)));
}

[[gnu::noinline]] void read_stale_cache() {
  CUdeviceptr cache = 0;
  must(cuMemAlloc(&cache, 4 * kBlock));
  must(cuMemFree(cache));
  std::vector<char> entry(kBlock);
  std::printf("result=%d\ncache=%#llx\n", cuMemcpyDtoH(entry.data(), cache + kBlock, kBlock), cache);
}

// Saves 66 x 66 doubles row by row with the wrong direction, then in one copy that forgets the padding.
[[gnu::noinline]] void save_padded_array() {
  constexpr size_t kRows = 66;
  constexpr size_t kWidth = kRows * sizeof(double);
  CUdeviceptr array = 0;
  size_t pitch = 0;
  must(cuMemAllocPitch(&array, &pitch, kWidth, kRows, sizeof(double)));
  must(cuMemsetD2D8(array, pitch, 1, kWidth, kRows));
  std::vector<char> saved(kRows * kWidth);
  for (size_t row = 0; row < kRows; ++row) {
    // What cudaMemcpy(host, device, size, cudaMemcpyHostToDevice) becomes.
    const auto host = reinterpret_cast<CUdeviceptr>(&saved[row * kWidth]);
    cuMemcpyHtoD(host, reinterpret_cast<void*>(array + row * pitch), kWidth);
  }
  std::printf("saved=%td\n", std::count(saved.begin(), saved.end(), 1));
  must(cuMemcpyDtoH(saved.data(), array, saved.size()));
}

[[gnu::noinline]] void copy_correctly() {
  const int value = 7;
  CUdeviceptr slot = 0;
  must(cuMemAlloc(&slot, sizeof value));
  must(cuMemcpyHtoD(slot, &value, sizeof value));
  must(cuMemFree(slot));
}

// Stand-ins for a static runtime, and a static MPI that knows GPUs.
extern "C" [[gnu::noinline]] int cudaMemcpy_ptds(CUdeviceptr to, const void* from, size_t size) {
  return cuMemcpyHtoD(to, from, size);
}
extern "C" [[gnu::noinline]] int cudaMalloc(CUdeviceptr* out, size_t size) { return cuMemAlloc(out, size); }
extern "C" [[gnu::noinline]] int PMPI_Recv(CUdeviceptr to, size_t size) {
  return cudaMemcpy_ptds(to, std::vector<char>(size).data(), size);
}

template <class Buffer>
struct Halo {
  [[gnu::noinline]] static void exchange() {
    CUdeviceptr halo = 0;
    cudaMalloc(&halo, 64);
    const auto receive = [&]() __attribute__((noinline)) { std::printf("result=%d\n", PMPI_Recv(halo, 65)); };
    receive();
    const auto send = [&]() __attribute__((always_inline)) {
      std::printf("result=%d\n", cudaMemcpy_ptds(halo, Buffer(66).data(), 66));
    };
    send();
  }
};

// Has weights, needs a workspace in each step, and keeps every step's result, until the device is full.
[[gnu::noinline]] void train(size_t result_bytes) {
  CUdeviceptr memory = 0;
#pragma GCC unroll 1
  for (int layer = 0; layer < 4; ++layer) must(cuMemAlloc(&memory, 3 * kBlock));  // weights
  for (CUdeviceptr workspace = 0;; must(cuMemFree(workspace))) {
    must(cuMemAlloc(&workspace, 2 * kBlock));
    if (cuMemAlloc(&memory, result_bytes) != CUDA_SUCCESS) return;  // results
  }
}

[[gnu::noinline]] void probe_for_memory() {
  const char* setting = std::getenv("PROBES");
  const int probes = setting != nullptr ? std::atoi(setting) : 1000;
  CUdeviceptr memory = 0;
#pragma GCC unroll 1
  for (int attempt = 0; attempt < probes; ++attempt) cuMemAlloc(&memory, size_t{1} << 44);
}

// Keeps changing the table until it is told to end.
[[gnu::noinline]] void churn() {
  std::signal(SIGTERM, [](int) { _exit(0); });
  std::printf("ready=%d\n", getpid());
  for (;;) copy_correctly();
}

int main(int count, char** scenes) {
  use_first_device();
  for (const std::string_view scene : std::vector<std::string_view>(scenes + 1, scenes + count)) {
    if (scene == "column") save_column(1);
    if (scene == "columns") save_column(200);
    if (scene == "tall") save_tall_column();
    if (scene == "hole") read_across_hole();
    if (scene == "overrun") upload_weights();
    if (scene == "stale") read_stale_cache();
    if (scene == "padded") save_padded_array();
    if (scene == "correct") copy_correctly();
    if (scene == "layers") Halo<std::vector<char>>::exchange();
    if (scene == "train") train(1024 * kBlock);
    if (scene == "probe") probe_for_memory();
    if (scene == "reset") must(cuDevicePrimaryCtxReset(0));
    if (scene == "fail") return 3;
    if (scene == "crash") std::raise(SIGKILL);
    if (scene == "busy") {
      std::printf("ready=%d\n", getpid());
      for (;;) copy_correctly();
    }
    if (scene == "churn") churn();
    if (scene == "wait") {
      std::printf("ready=%d\n", getpid());
      std::getchar();
    }
  }
}
