// Correct but uncommon uses of memory. Each prints NAME=right, or else the line that failed.
#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <numeric>
#include <vector>

#define EXPECT(condition) (condition) ? void() : throw __LINE__
#define OK(call) EXPECT((call) == 0)

constexpr size_t kSize = 4096;
constexpr size_t kGranule = 2 << 20;
using Bytes = std::vector<unsigned char>;

__managed__ unsigned char g_managed[kSize];
__constant__ unsigned char g_constant[kSize];
__device__ unsigned char g_global[kSize];

Bytes pattern(size_t size = kSize) {
  static unsigned char first = 0;
  Bytes bytes(size);
  std::iota(bytes.begin(), bytes.end(), ++first);
  return bytes;
}

// Fills it, and copies to it and back, by every direction that the runtime takes.
void use(void* memory, size_t size = kSize) {
  for (const bool labelled : {true, false}) {
    const Bytes sent = pattern(size);
    Bytes received(size);
    OK(cudaMemset(memory, 0, size));
    OK(cudaMemcpy(memory, sent.data(), size, labelled ? cudaMemcpyHostToDevice : cudaMemcpyDefault));
    OK(cudaMemcpy2D(received.data(), 64, memory, 64, 64, size / 64,
                    labelled ? cudaMemcpyDeviceToHost : cudaMemcpyDefault));
    EXPECT(sent == received);
  }
}

void* pages(size_t size, void* at = nullptr) {
  void* memory = mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(memory != MAP_FAILED);
  return memory;
}

void variables() {
  void* address = nullptr;
  OK(cudaGetSymbolAddress(&address, g_global));
  use(static_cast<char*>(address) + 64, kSize - 64);
  OK(cudaGetSymbolAddress(&address, g_constant));
  use(address);
  use(g_managed);
  g_managed[0] = 9;
}

void host_memory_by_its_device_address() {
  void *host = nullptr, *device = nullptr;
  for (const unsigned flags : {cudaHostAllocMapped, cudaHostAllocWriteCombined | cudaHostAllocPortable}) {
    OK(cudaHostAlloc(&host, kSize, flags));
    OK(cudaHostGetDevicePointer(&device, host, 0));
    use(device);
    OK(cudaFreeHost(host));
  }
  host = static_cast<char*>(pages(3 * kSize)) + 128;
  OK(cudaHostRegister(host, kSize, cudaHostRegisterMapped));
  OK(cudaHostGetDevicePointer(&device, host, 0));
  use(device);
  OK(cudaHostUnregister(host));
}

// The bytes after a registration share its last page, and are pageable.
void beside_a_registration() {
  char* host = static_cast<char*>(pages(2 * kSize));
  void* device = nullptr;
  OK(cudaMalloc(&device, kSize));
  OK(cudaHostRegister(host + 100, 100, 0));
  OK(cudaMemcpy(device, host + 200, kSize, cudaMemcpyHostToDevice));
  OK(cudaMemcpy(host + 200, device, kSize, cudaMemcpyDefault));
  OK(cudaMemcpy(host, device, 100, cudaMemcpyDeviceToHost));
  OK(cudaHostUnregister(host + 100));
}

void volumes_and_arrays() {
  const cudaExtent elements{10, 6, 4}, bytes{160, 6, 4};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float4>();
  Bytes sent = pattern(160 * 24), received(sent.size());
  cudaPitchedPtr volume{};
  cudaMipmappedArray_t pyramid = nullptr;
  cudaArray_t layered = nullptr, level = nullptr;
  OK(cudaMalloc3D(&volume, {176, 7, 5}));
  OK(cudaMemset3D(volume, 0, {176, 7, 5}));
  OK(cudaMalloc3DArray(&layered, &format, elements, cudaArrayLayered));
  OK(cudaMallocMipmappedArray(&pyramid, &format, {20, 12, 8}, 2));
  OK(cudaGetMipmappedArrayLevel(&level, pyramid, 1));
  const cudaPos corner{0, 1, 1};
  const cudaMemcpy3DParms steps[] = {
      {.srcPtr = {sent.data(), 160, 160, 6}, .dstPos = corner, .dstPtr = volume, .extent = bytes},
      {.srcPos = corner, .srcPtr = volume, .dstArray = layered, .extent = elements},
      {.srcArray = layered, .dstArray = level, .extent = elements},
      {.srcArray = level, .dstPtr = {received.data(), 160, 160, 6}, .extent = elements}};
  for (cudaMemcpy3DParms step : steps) {
    step.kind = cudaMemcpyDefault;
    OK(cudaMemcpy3D(&step));
  }
  EXPECT(sent == received);
}

void last_row_without_padding() {
  void* device = nullptr;
  Bytes host(300);
  OK(cudaMalloc(&device, 2 * 512 + 100));
  OK(cudaMemset2D(device, 512, 7, 100, 3));
  OK(cudaMemcpy2D(host.data(), 100, device, 512, 100, 3, cudaMemcpyDeviceToHost));
  EXPECT(host == Bytes(300, 7));
}

void memory_that_outlives_its_graph_launch() {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  void* memory = nullptr;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&memory, kSize, stream));
  OK(cudaMemsetAsync(memory, 1, kSize, stream));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  for (int round = 0; round < 4; ++round) {
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    use(memory);
    OK(round % 2 == 0 ? cudaFree(memory) : cudaFreeAsync(memory, stream));
    OK(cudaStreamSynchronize(stream));
    if (round == 1) OK(cudaDeviceGraphMemTrim(0));
  }
}

void outlive_pool(cudaMemLocationType place) {
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned, .location = {.type = place}};
  const cudaMemAccessDesc rights{{.type = cudaMemLocationTypeDevice}, cudaMemAccessFlagsProtReadWrite};
  cudaMemPool_t pool = nullptr;
  void* memory = nullptr;
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaMemPoolSetAccess(pool, &rights, 1));
  OK(cudaMallocFromPoolAsync(&memory, kSize, pool, nullptr));
  OK(cudaStreamSynchronize(nullptr));
  OK(cudaMemPoolDestroy(pool));
  if (place == cudaMemLocationTypeDevice) {
    use(memory);
  } else {
    void* device = nullptr;
    OK(cudaMalloc(&device, kSize));
    std::memset(memory, 1, kSize);
    OK(cudaMemcpy(device, memory, kSize, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(memory, device, kSize, cudaMemcpyDefault));
  }
  OK(cudaFreeAsync(memory, nullptr));
}
void destroyed_device_pool() { outlive_pool(cudaMemLocationTypeDevice); }
void destroyed_host_pool() { outlive_pool(cudaMemLocationTypeHostNuma); }

char* map_twice(CUmemLocationType place, std::vector<CUmemLocationType> users) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {.type = place}};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr base = 0;
  OK(cuMemAddressReserve(&base, 2 * kGranule, 0, 0, 0));
  OK(cuMemCreate(&handle, kGranule, &properties, 0));
  OK(cuMemMap(base, kGranule, 0, handle, 0));
  OK(cuMemMap(base + kGranule, kGranule, 0, handle, 0));
  for (const CUmemLocationType user : users) {
    const CUmemAccessDesc rights{{.type = user}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemSetAccess(base, 2 * kGranule, &rights, 1));
  }
  return reinterpret_cast<char*>(base);
}

void aliased_mappings() {
  use(map_twice(CU_MEM_LOCATION_TYPE_DEVICE, {CU_MEM_LOCATION_TYPE_DEVICE}) + kGranule - 1024);
}

void mapped_host_memory() {
  char* both = map_twice(CU_MEM_LOCATION_TYPE_HOST_NUMA,
                         {CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST_NUMA});
  use(both);
  both[0] = 5;
  EXPECT(static_cast<volatile char*>(both)[kGranule] == 5);
}

// No device has a right to it, so to the driver it is like pageable memory.
void mapped_for_the_cpu_alone() {
  char* host = map_twice(CU_MEM_LOCATION_TYPE_HOST_NUMA, {CU_MEM_LOCATION_TYPE_HOST_NUMA});
  void* device = nullptr;
  OK(cudaMalloc(&device, kSize));
  std::memset(host, 3, kSize);
  OK(cudaMemcpy(device, host, kSize, cudaMemcpyHostToDevice));
  OK(cudaMemcpy(host + kSize, device, kSize, cudaMemcpyDeviceToHost));
  EXPECT(host[2 * kSize - 1] == 3);
}

void host_at_freed_addresses() {
  void *freed = nullptr, *device = nullptr;
  OK(cudaMalloc(&device, kSize));
  OK(cudaMalloc(&freed, 64 * kGranule));
  OK(cudaFree(freed));
  char* host = static_cast<char*>(pages(kSize, static_cast<char*>(freed) + 32 * kGranule));
  OK(cudaMemcpy(device, host, kSize, cudaMemcpyDefault));
  OK(cudaMemcpy(host, device, kSize, cudaMemcpyDeviceToHost));
}

// Memory that is allocated in a green context belongs to the primary one.
void green_context() {
  CUdevResource all{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CUdeviceptr memory = 0;
  OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  OK(cuDevResourceGenerateDesc(&description, &all, 1));
  OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  OK(cuCtxFromGreenCtx(&context, green));
  OK(cuCtxPushCurrent(context));
  OK(cuMemAlloc(&memory, kSize));
  OK(cuCtxPopCurrent(&context));
  OK(cuGreenCtxDestroy(green));
  use(reinterpret_cast<void*>(memory));
}

void variables_after_a_reset() {
  OK(cudaDeviceReset());
  OK(cudaFree(nullptr));
  void* address = nullptr;
  OK(cudaGetSymbolAddress(&address, g_global));
  use(address);
}

void run(const char* name, void (*body)()) {
  try {
    body();
    OK(cudaDeviceSynchronize());
    std::printf("%s=right\n", name);
  } catch (int line) {
    std::printf("%s=failed at line %d, %s\n", name, line, cudaGetErrorName(cudaGetLastError()));
  }
  std::fflush(stdout);
}

int main() {
#define RUN(name) run(#name, name)
  RUN(variables);
  RUN(host_memory_by_its_device_address);
  RUN(beside_a_registration);
  RUN(volumes_and_arrays);
  RUN(last_row_without_padding);
  RUN(memory_that_outlives_its_graph_launch);
  RUN(destroyed_device_pool);
  RUN(destroyed_host_pool);
  RUN(aliased_mappings);
  RUN(mapped_host_memory);
  RUN(host_at_freed_addresses);
  RUN(green_context);
  RUN(mapped_for_the_cpu_alone);
  RUN(variables_after_a_reset);
}
