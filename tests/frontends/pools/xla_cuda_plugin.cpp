// Stands in for the part of JAX that takes its pool from the driver.
#include <cuda.h>

extern "C" int jax_allocate(size_t size) {
  CUdeviceptr region = 0;
  return cuMemAlloc(&region, size);
}
