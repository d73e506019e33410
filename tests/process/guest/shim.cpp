// A plugin that defines a driver name itself, as a stub that loads the driver at its first call.
#include <cuda.h>
#include <dlfcn.h>

namespace {
int g_calls = 0;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  ++g_calls;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<decltype(&cuMemFree)>(dlsym(driver, "cuMemFree_v2"))(pointer);
}

// The name is the driver's, and the meaning is not.
extern "C" const char* unrelated_launch(int) asm("cuLaunch");
const char* unrelated_launch(int) { return "the plugin's own"; }

// This call binds to whatever is preloaded.
extern "C" int shim_free_null(int* result) {
  *result = cuMemFree(0);
  return g_calls;
}
