#include "tests/process/guest/calls.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>

namespace memguard::test {
namespace {

constexpr std::size_t kSmall = 256;

}  // namespace

[[gnu::noinline]] CUresult from_site(unsigned site, int bits, CUresult (*call)(CUdeviceptr),
                                     CUdeviceptr buffer) {
  if (bits == 0) return call(buffer);
  // Two calls, so two return addresses; the volatile keeps a compiler from merging them.
  volatile int after = 0;
  const CUresult result = site % 2 == 0 ? from_site(site / 2, bits - 1, call, buffer) : CUDA_SUCCESS;
  after = 1;
  const CUresult other = site % 2 != 0 ? from_site(site / 2, bits - 1, call, buffer) : CUDA_SUCCESS;
  return after != 0 && site % 2 == 0 ? result : other;
}

void die(const char* text, const char* file, int line) {
  dprintf(STDOUT_FILENO, "%s:%d: not so: %s\n", file, line, text);
  _exit(3);
}

void say(const char* key, long long value) {
  char line[128];
  const int size = std::snprintf(line, sizeof line, "%s=%lld\n", key, value);
  MUST(write(STDOUT_FILENO, line, size) == size);
}

void enter_context() {
  CUcontext context = nullptr;
  MUST_WORK(cuInit(0));
  MUST_WORK(cuDevicePrimaryCtxRetain(&context, 0));
  MUST_WORK(cuCtxSetCurrent(context));
}

void map_block(CUdeviceptr address) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  MUST_WORK(cuMemCreate(&handle, kBlock, &properties, 0));
  MUST_WORK(cuMemMap(address, kBlock, 0, handle, 0));
  MUST_WORK(cuMemSetAccess(address, kBlock, &access, 1));
  MUST_WORK(cuMemRelease(handle));
}

CUdeviceptr sparse_grid() {
  CUdeviceptr grid = 0;
  MUST_WORK(cuMemAddressReserve(&grid, 6 * kBlock, 0, 0, 0));
  for (unsigned char block = 0; block < 6; block += 2) {
    map_block(grid + block * kBlock);
    MUST_WORK(cuMemcpyHtoD(grid + block * kBlock, &block, 1));
  }
  return grid;
}

int download_column(CUdeviceptr grid) {
  unsigned char host[4] = {9, 9, 9, 9};
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = grid;
  copy.srcY = 1;
  copy.srcPitch = 2 * kBlock;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstHost = &host[1];
  copy.dstPitch = 1;
  copy.WidthInBytes = 1;
  copy.Height = 2;
  const CUresult result = cuMemcpy2D(&copy);
  return std::memcmp(host, result == CUDA_SUCCESS ? "\x09\x02\x04\x09" : "\x09\x09\x09\x09", 4) == 0
             ? static_cast<int>(result)
             : kWrongBytes;
}

int column_from_scratch() {
  enter_context();
  return download_column(sparse_grid());
}

CUdeviceptr small_buffer() {
  CUdeviceptr buffer = 0;
  MUST_WORK(cuMemAlloc(&buffer, kSmall));
  return buffer;
}

CUresult overrun(CUdeviceptr buffer) {
  char host[kSmall + 1];
  return cuMemcpyDtoH(host, buffer, sizeof host);
}

CUresult overrun_from_site(CUdeviceptr buffer, unsigned site) { return from_site(site, 12, overrun, buffer); }

void round_trip() {
  const CUdeviceptr buffer = small_buffer();
  const char sent[] = "there and back";
  char received[sizeof sent] = {};
  MUST_WORK(cuMemcpyHtoD(buffer, sent, sizeof sent));
  MUST_WORK(cuMemcpyDtoH(received, buffer, sizeof sent));
  MUST_WORK(std::memcmp(sent, received, sizeof sent));
  MUST_WORK(cuMemFree(buffer));
}

}  // namespace memguard::test
