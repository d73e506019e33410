// The CPU fills an array through a device pointer. Alone it dies of SIGSEGV; under memguard it prints 1 to 6.
#include <cuda.h>

#include <array>
#include <cstdio>

int main() {
  CUcontext context = nullptr;
  CUdeviceptr device = 0;
  std::array<float, 6> result{};
  if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS ||
      cuCtxSetCurrent(context) != CUDA_SUCCESS || cuMemAlloc(&device, sizeof result) != CUDA_SUCCESS) {
    std::puts("no GPU");
    return 1;
  }

  auto* values = reinterpret_cast<float*>(device);
  for (int i = 0; i < 6; ++i) values[i] = static_cast<float>(i + 1);  // the bug

  cuMemcpyDtoH(result.data(), device, sizeof result);
  std::printf("the device holds");
  for (const float value : result) std::printf(" %g", value);
  std::printf("\n");
  return cuMemFree(device);
}
