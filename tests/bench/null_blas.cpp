// A cuBLAS whose GEMM only launches a kernel on the null driver.
#include <cuda.h>

#include <array>

#include "tests/frontends/cublas/api.h"

// The handle is the stream.
int cublasGetStream_v2(Blas handle, BlasStream* stream) {
  *stream = reinterpret_cast<BlasStream>(handle);
  return 0;
}

int cublasGetPointerMode_v2(Blas, int* on_device) {
  *on_device = 0;
  return 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter): cuBLAS's signature
int cublasSgemm_v2(Blas handle, int, int, int, int, int, const float*, const float* a, int, const float*, int,
                   const float*, float* c, int) {
  static char kernel;
  std::array<void*, 2> arguments = {&a, &c};
  return cuLaunchKernel(reinterpret_cast<CUfunction>(&kernel), 1, 1, 1, 1, 1, 1, 0,
                        reinterpret_cast<CUstream>(handle), arguments.data(), nullptr);
}
