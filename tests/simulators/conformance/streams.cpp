// Stream order, host functions and kernels.
#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

/// Holds a stream until it is opened.
class Gate {
 public:
  explicit Gate(CUstream on) { need(cuStreamWaitValue32(on, word_, 1, CU_STREAM_WAIT_VALUE_EQ)); }
  void open() const { *static_cast<volatile uint8_t*>(host(word_)) = 1; }

 private:
  Address word_ = pinned(4);
};

}  // namespace

CHECK(implicit_order) {
  CUstream blocking = stream(CU_STREAM_DEFAULT);
  CUstream apart = stream();
  const Address device = plain(64);
  const Address in = pinned(64, 3);
  const Address out = pinned(64);
  const Gate gate(blocking);
  OK(cuMemcpyHtoDAsync(device, host(in), 32, blocking));
  OK(cuMemcpyDtoHAsync(host(out), device, 32, nullptr));
  EXPECT(cuStreamQuery(nullptr), 600);
  OK(cuStreamSynchronize(apart));
  EXPECT(host(out)[0], 0);
  gate.open();
  OK(cuStreamSynchronize(nullptr));
  EXPECT(host(out)[0], 3);
}

CHECK(when_sources_are_read) {
  CUstream on = stream();
  const Address device = plain(128);
  const Address loose = pageable(64, 1);
  const Address locked = pinned(64, 1);
  const Gate gate(on);
  OK(cuMemcpyHtoDAsync(device, host(loose), 64, on));
  OK(cuMemcpyHtoDAsync(device + 64, host(locked), 64, on));
  host(loose)[0] = host(locked)[0] = 2;
  gate.open();
  about("a download to pageable memory waits");
  const Address out = pageable(128);
  OK(cuMemcpyDtoHAsync(host(out), device, 128, on));
  EXPECT(host(out)[0] * 10 + host(out)[64], 12);
}

CHECK(events_and_host_functions) {
  CUstream first = stream();
  CUstream second = stream();
  CUevent written = event();
  static const Address word = pinned(4);
  static int seen = 0;
  OK(cuEventQuery(written));
  const Gate gate(first);
  OK(cuStreamWriteValue32(first, word, 7, 0));
  OK(cuEventRecord(written, first));
  OK(cuStreamWaitEvent(second, written, 0));
  OK(cuLaunchHostFunc(
      second, [](void*) { seen = host(word)[0]; }, nullptr));
  EXPECT(cuEventQuery(written), 600);
  gate.open();
  while (cuStreamQuery(second) == CUDA_ERROR_NOT_READY) continue;
  EXPECT(seen, 7);
}

CHECK(kernels) {
  CUmodule loaded = module();
  CUfunction function = nullptr;
  OK(launch(loaded, "nothing", nullptr));
  EXPECT(cuModuleGetFunction(&function, loaded, "missing"), 500);
  EXPECT(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr), 400);
  EXPECT(cuModuleLoadData(&loaded, "this is not a module"), 200);
}

RISKY_CHECK(kernel_that_traps, kContext) {
  OK(launch(module(), "fault", nullptr));
  EXPECT(cuCtxSynchronize(), 719);
  EXPECT(cuStreamQuery(nullptr), 719);
}

}  // namespace memguard::conformance
