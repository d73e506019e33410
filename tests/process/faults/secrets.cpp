// Makes findings of many kinds on buffers that are full of one word, and keeps a copy of its table in
// ./table.
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "tests/process/guest/calls.h"

int main() {
  using namespace memguard::test;
  constexpr size_t kSize = 256;
  enter_context();
  alignas(4096) static char host[8192];
  for (size_t i = 0; i < sizeof host; ++i) host[i] = "s3cr"[i % 4];
  const auto host_as_device = reinterpret_cast<CUdeviceptr>(host);
  const CUdeviceptr buffer = small_buffer();
  const CUdeviceptr grid = sparse_grid();
  MUST_WORK(cuMemcpyHtoD(buffer, host, kSize));
  MUST_WORK(cuMemcpyHtoD(grid + 2 * kBlock + 4, host, kSize));

  download_column(grid);
  overrun(buffer);
  cuMemcpyDtoD(buffer + 4, buffer, kSize - 4);
  // For these, memguard reads the host's bytes to choose the rule.
  cuMemcpyDtoH(reinterpret_cast<void*>(buffer), host_as_device, kSize);
  cuMemcpyDtoH(reinterpret_cast<void*>(small_buffer()), host_as_device, kSize);
  cuMemcpyDtoD(host_as_device, buffer, 8);
  MUST_WORK(cuMemHostRegister(host, 4096, 0));
  cuMemcpyHtoD(grid, host, sizeof host);
  MUST_WORK(cuMemFree(buffer));
  cuMemcpyHtoD(buffer, host, kSize);
  say("at_buffer", static_cast<long long>(buffer));

  glob_t found{};
  struct stat status {};
  MUST_WORK(glob(("/dev/shm/memguard." + std::to_string(getpid()) + ".*").c_str(), 0, nullptr, &found));
  MUST_WORK(stat(found.gl_pathv[0], &status));
  say("table_mode", status.st_mode & 07777);
  MUST_WORK(std::system((std::string("cp ") + found.gl_pathv[0] + " table").c_str()));
}
