// Another interposer, such as a tracer. It prints each 2D copy that passes through it.
//
// With NEIGHBOUR_HOOKS_DLSYM it also hooks dlsym, in the way of GPU sharing layers: it hands out its own
// wrapper, and forwards to what the driver's handle gives.
#include "tests/process/guest/neighbour.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

void (*neighbour_inside_download)() = nullptr;

namespace {

#ifdef NEIGHBOUR_HOOKS_DLSYM
void* next_dlsym(void* handle, const char* symbol) {
  using Dlsym = void* (*)(void*, const char*);
  void* plain = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (plain == nullptr) plain = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return reinterpret_cast<Dlsym>(reinterpret_cast<Dlsym>(plain)(RTLD_NEXT, "dlsym"))(handle, symbol);
}
void* behind(const char* symbol) { return next_dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol); }
#else
void* behind(const char* symbol) { return dlsym(RTLD_NEXT, symbol); }
#endif

CUresult traced_copy(const CUDA_MEMCPY2D* copy) {
  const CUresult result = reinterpret_cast<decltype(&cuMemcpy2D)>(behind("cuMemcpy2D_v2"))(copy);
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  dprintf(STDOUT_FILENO, "neighbour saw %d\n", result);
  pthread_setcancelstate(cancel_state, nullptr);
  return result;
}

}  // namespace

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* copy) { return traced_copy(copy); }

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t size) {
  if (neighbour_inside_download != nullptr) neighbour_inside_download();
  return reinterpret_cast<decltype(&cuMemcpyDtoH)>(behind("cuMemcpyDtoH_v2"))(destination, source, size);
}

#ifdef NEIGHBOUR_HOOKS_DLSYM
void* dlsym(void* handle, const char* symbol) noexcept {
  return std::strcmp(symbol, "cuMemcpy2D_v2") == 0 ? reinterpret_cast<void*>(traced_copy)
                                                   : next_dlsym(handle, symbol);
}
#endif
