// Copies 300 floats into an allocation that holds 10. cuBLAS reports success, and the next allocation is
// overwritten.
#include <cuda.h>

#include <cstdio>

#include "tests/frontends/cublas/api.h"

static float* allocate(int count, unsigned bits) {
  CUdeviceptr memory = 0;
  cuMemAlloc(&memory, count * sizeof(float));
  cuMemsetD32(memory, bits, count);
  return reinterpret_cast<float*>(memory);
}

int main() {
  Blas blas = nullptr;
  if (cublasCreate_v2(&blas) != 0) {
    std::puts("cuBLAS did not start");
    return 1;
  }
  float* gradients = allocate(300, 0);
  float* bias = allocate(10, 0);
  float* weights = allocate(10, 0x3f800000);  // 1.0

  const int status = cublasScopy_v2(blas, 300, gradients, 1, bias, 1);

  float weight = -1;
  cuMemcpyDtoH(&weight, reinterpret_cast<CUdeviceptr>(weights), sizeof weight);
  std::printf("status=%d\nweight=%g\n", status, weight);
}
