// A plugin that links HIP. Its host loads it RTLD_LOCAL, so that no HIP name is visible to anything else.
#include <cstdio>
#include <numeric>
#include <vector>

#include "tests/frontends/hip/api.h"

using namespace memguard::hip;

// Shifts some numbers up by one place, within one allocation.
extern "C" int run_plugin() {
  std::vector<int> numbers(10'000);
  std::iota(numbers.begin(), numbers.end(), 0);
  const size_t size = numbers.size() * sizeof(int);
  void* device = nullptr;
  if (hipMalloc(&device, size + sizeof(int)) != kSuccess) return 1;
  int* shifted = static_cast<int*>(device) + 1;

  std::vector<int> found(numbers.size());
  hipMemcpy(device, numbers.data(), size, kHostToDevice);
  std::printf("result=%d\n", hipMemcpy(shifted, device, size, kDeviceToDevice));
  hipMemcpy(found.data(), shifted, size, kDeviceToHost);
  std::printf("bytes=%s\n", found == numbers ? "right" : "wrong");
  return hipFree(device);
}
