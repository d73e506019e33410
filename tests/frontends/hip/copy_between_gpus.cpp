// A copy between two GPUs that have no path to each other (ROCm/hip issue 1964). The HIP runtime of 2020
// crashed on the plain copy. Later ones send it through the host, but still not the 2D copy: pass `rows` for
// that one.
#include <cstdio>
#include <cstring>

#include "tests/frontends/hip/api.h"

using namespace memguard::hip;

int main(int argc, char** argv) {
  const bool rows = argc > 1 && std::strcmp(argv[1], "rows") == 0;
  const int sent[4] = {1, 2, 3, 4};
  int received[4] = {};

  void* on_gpu0 = nullptr;
  hipSetDevice(0);
  hipMalloc(&on_gpu0, sizeof sent);
  hipMemcpy(on_gpu0, sent, sizeof sent, kHostToDevice);

  void* on_gpu1 = nullptr;
  hipSetDevice(1);
  hipMalloc(&on_gpu1, sizeof sent);

  constexpr size_t kRow = sizeof sent / 2;
  const Error status = rows ? hipMemcpy2D(on_gpu1, kRow, on_gpu0, kRow, kRow, 2, kDeviceToDevice)
                            : hipMemcpyDtoD(on_gpu1, on_gpu0, sizeof sent);

  hipMemcpy(received, on_gpu1, sizeof received, kDeviceToHost);
  std::printf("status %d, GPU 1 holds %d %d %d %d\n", status, received[0], received[1], received[2],
              received[3]);
  return std::memcmp(sent, received, sizeof sent) == 0 ? 0 : 1;
}
