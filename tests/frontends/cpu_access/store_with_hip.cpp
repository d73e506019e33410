// The CPU fills an array through a HIP device pointer, while an error is waiting to be read.
#include <array>
#include <cstdio>
#include <numeric>

#include "tests/frontends/hip/api.h"

using namespace memguard::hip;

int main() {
  std::array<int, 6> result{};
  void* memory = nullptr;
  if (const Error error = hipMalloc(&memory, sizeof result)) return error;
  const Error unread = hipSetDevice(-1);
  for (int i = 0; i < 6; ++i) static_cast<int*>(memory)[i] = i + 1;
  std::printf("last_error_kept=%d\n", unread != kSuccess && hipGetLastError() == unread ? 1 : 0);
  hipMemcpy(result.data(), memory, sizeof result, kDeviceToHost);
  std::printf("sum=%d\n", std::accumulate(result.begin(), result.end(), 0));
}
