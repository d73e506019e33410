// Real kernels: `kernels NAME` makes one fault, or runs a correct program that memguard cannot fully follow.
#include <cuda.h>

#include <cassert>
#include <cstdio>
#include <string>
#include <vector>

__global__ void innocent(float* values) { values[threadIdx.x] += 1; }

__global__ void guilty(float* out, size_t at, int in_shared, bool holds) {
  __shared__ float tile[32];
  assert(holds);
  tile[in_shared] = 1;
  __syncthreads();
  out[at] = tile[0];
}

// Adds up what the host sends, until it sends a last word of 1.
__global__ void serve(volatile int* mailbox, int* sum) {
  while (mailbox[63] == 0) {
  }
  for (int i = 0; i < 63; ++i) *sum += mailbox[i];
}

static int persistent() {
  int *mailbox, *sum, total = 0;
  cudaStream_t running, feeding;
  cudaStreamCreateWithFlags(&running, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&feeding, cudaStreamNonBlocking);
  cudaMalloc(&mailbox, 256);
  cudaMalloc(&sum, 4);
  cudaMemset(mailbox, 0, 256);
  cudaMemset(sum, 0, 4);
  cudaDeviceSynchronize();
  serve<<<1, 1, 0, running>>>(mailbox, sum);
  std::vector<int> words(64, 2);
  for (int last = 0; last <= 1; ++last) {
    words[63] = last;
    cudaMemcpyAsync(mailbox, words.data(), 256, cudaMemcpyHostToDevice, feeding);
    cudaStreamSynchronize(feeding);
  }
  cudaMemcpyAsync(&total, sum, 4, cudaMemcpyDeviceToHost, running);
  std::printf("total=%d\n", total);
  return 0;
}

int main(int, char** arguments) {
  const std::string name = arguments[1];
  if (name == "persistent") return persistent();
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
