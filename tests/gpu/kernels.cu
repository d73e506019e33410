// Real kernels: `kernels NAME` makes one fault.
#include <cuda.h>

#include <cassert>
#include <cstdio>
#include <string>

__global__ void innocent(float* values) { values[threadIdx.x] += 1; }

__global__ void guilty(float* out, size_t at, int in_shared, bool holds) {
  __shared__ float tile[32];
  assert(holds);
  tile[in_shared] = 1;
  __syncthreads();
  out[at] = tile[0];
}

int main(int, char** arguments) {
  const std::string name = arguments[1];
  constexpr size_t kLarge = 64 << 20;
  // A mapping, so that nothing lies after it.
  float* small = nullptr;
  cudaMalloc(&small, 4096);
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc right{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle handle = 0;
  cuMemAddressReserve(&base, 2 * kLarge, 0, 0, 0);
  cuMemCreate(&handle, kLarge, &properties, 0);
  cuMemMap(base, kLarge, 0, handle, 0);
  cuMemSetAccess(base, kLarge, &right, 1);
  auto* large = reinterpret_cast<float*>(base);
  innocent<<<1, 32>>>(small);
  guilty<<<1, 1>>>(large, name == "overrun" ? (kLarge + 4096) / 4 : 0, name == "shared" ? 1 << 20 : 0,
                   name != "assert");
  innocent<<<1, 32>>>(small);
  std::printf("error=%d\n", cudaDeviceSynchronize());
}
