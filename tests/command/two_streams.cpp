// One stream fills a buffer, and another downloads it: `two_streams [ordered]`. Without `ordered` the second
// does not wait for the first. Tests find its lines by their text.
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "tests/command/must.h"

int main(int count, char** arguments) {
  constexpr size_t kSize = 4096;
  constexpr unsigned char kValue = 42;
  use_first_device();
  CUstream producer = nullptr;
  CUstream consumer = nullptr;
  CUevent filled = nullptr;
  CUdeviceptr buffer = 0;
  void* host = nullptr;
  must(cuStreamCreate(&producer, CU_STREAM_NON_BLOCKING));
  must(cuStreamCreate(&consumer, CU_STREAM_NON_BLOCKING));
  must(cuEventCreate(&filled, CU_EVENT_DISABLE_TIMING));
  must(cuMemAlloc(&buffer, kSize));
  must(cuMemAllocHost(&host, kSize));
  must(cuMemsetD8(buffer, 0, kSize));
  must(cuCtxSynchronize());

  // It stands for a long kernel.
  const CUhostFn keep_busy = [](void*) { usleep(250'000); };
  must(cuLaunchHostFunc(producer, keep_busy, nullptr));
  must(cuMemsetD8Async(buffer, kValue, kSize, producer));
  if (count > 1 && std::string_view(arguments[1]) == "ordered") {
    must(cuEventRecord(filled, producer));
    must(cuStreamWaitEvent(consumer, filled, 0));
  }
  must(cuMemcpyDtoHAsync(host, buffer, kSize, consumer));
  must(cuStreamSynchronize(consumer));

  const auto* bytes = static_cast<const unsigned char*>(host);
  const bool alike = std::count(bytes, bytes + kSize, bytes[0]) == kSize;
  std::printf("value=%d\nalike=%d\n", bytes[0], alike ? 1 : 0);
  must(cuCtxSynchronize());
}
