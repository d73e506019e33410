// A library that brings a cuBLAS of its own, as a framework does. It is optimised, so that `tail_copy` is a
// jump.
#include <dlfcn.h>

#include "tests/frontends/cublas/api.h"

extern "C" {

int create(Blas* handle) { return cublasCreate_v2(handle); }

int copy(Blas handle, int n, const float* x, float* y) {
  const volatile int status = cublasScopy_v2(handle, n, x, 1, y, 1);
  return status;
}

int default_copy(Blas handle, int n, const float* x, float* y) {
  return reinterpret_cast<decltype(&cublasScopy_v2)>(dlsym(RTLD_DEFAULT, "cublasScopy_v2"))(handle, n, x, 1,
                                                                                            y, 1);
}

int tail_copy(Blas handle, int n, const float* x, float* y) { return cublasScopy_v2(handle, n, x, 1, y, 1); }
}
