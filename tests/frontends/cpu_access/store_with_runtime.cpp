// The same fault as in store_through_pointer.cpp, with the static CUDA runtime, and read back both ways.
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>

int main() {
  std::array<float, 6> result{};
  void* memory = nullptr;
  if (const cudaError_t error = cudaMalloc(&memory, sizeof result)) return error;
  auto* values = static_cast<float*>(memory);
  for (int i = 0; i < 6; ++i) values[i] = static_cast<float>(i + 1);

  std::printf("the CPU reads");
  for (int i = 0; i < 6; ++i) std::printf(" %g", values[i]);
  cudaMemcpy(result.data(), memory, sizeof result, cudaMemcpyDeviceToHost);
  std::printf("\nthe device holds");
  for (const float value : result) std::printf(" %g", value);
  std::printf("\n");
  return cudaFree(memory);
}
