// Copies past the ends of device variables. nvcc builds it for a GPU, and the C++ compiler for the stand-in
// runtime. With an argument, it first subscribes to CUPTI, as a profiler would.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>

#ifdef __CUDACC__
__device__ char table[256];
__constant__ char weights[48];
__device__ char used_first[24];
__global__ void touch() { used_first[0] = weights[0]; }
static void declare() {}
static void launch() { touch<<<1, 1>>>(); }
#else
#include "tests/simulators/cupti/simulated.h"
static char table[256];
static char weights[48];
static char used_first[24];
static void declare() {
  cudasimRegisterVariable(table, "table", sizeof table);
  cudasimRegisterVariable(weights, "weights", sizeof weights);
  cudasimRegisterVariable(used_first, "used_first", sizeof used_first);
}
static void launch() {}
#endif

static int subscribe() {
  void* cupti = dlopen("libcupti.so.13", RTLD_LAZY);
  if (cupti == nullptr) cupti = dlopen("libcupti.so.12", RTLD_LAZY);
  if (cupti == nullptr) return -1;
  using Callback = void (*)(void*, int, unsigned, const void*);
  void* subscriber = nullptr;
  return reinterpret_cast<int (*)(void**, Callback, void*)>(dlsym(cupti, "cuptiSubscribe"))(
      &subscriber, [](void*, int, unsigned, const void*) {}, nullptr);
}

static int upload(const void* symbol, const void* from, size_t count, size_t offset) {
  return cudaMemcpyToSymbol(symbol, from, count, offset, cudaMemcpyHostToDevice);
}
static int download(void* to, const void* symbol, size_t count, size_t offset) {
  return cudaMemcpyFromSymbol(to, symbol, count, offset, cudaMemcpyDeviceToHost);
}

int main(int argc, char**) {
  declare();
  if (argc > 1) std::printf("subscribed=%d\n", subscribe());
  static char host[1024] = "kept";
  std::printf("first_call=%d\n", upload(table, host, 300, 0));
  launch();
  std::printf("after_a_launch=%d\n", download(host, weights, 40, 16));
  std::printf("fits=%d\n", upload(used_first, host, 24, 0));
  std::printf("huge_offset=%d\n", upload(used_first, host, 8, ~size_t{3}));
  std::printf("no_variable=%d\n", upload(host, host, 8, 0));
  std::printf("back=%d\n", download(host + 512, used_first, 24, 0));
  std::printf("text=%s\n", host + 512);
}
