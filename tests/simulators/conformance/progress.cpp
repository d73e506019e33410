// How far a stream has come: marks in host memory, kernels that wait, and where a fault stops it.
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>

#include "tests/simulators/conformance/scene.h"
#include "tests/support/kernels.h"

namespace memguard::conformance {

namespace {

/// A word in a registered page, which outlives a fault.
class Mark {
 public:
  Mark() {
    need(cuMemHostRegister(host(page_), kPage, CU_MEMHOSTREGISTER_DEVICEMAP));
    need(cuMemHostGetDevicePointer(&mapped_, host(page_), 0));
  }
  void write(CUstream on, uint32_t number) const { need(cuStreamWriteValue32(on, mapped_, number, 0)); }
  uint32_t last() const { return *reinterpret_cast<volatile uint32_t*>(page_); }

 private:
  Address page_ = pageable(kPage);
  Address mapped_ = 0;
};

/// Launches a kernel five times, each behind a mark, and the third time with the `bad` argument.
template <class Argument>
std::string stop_at_third(const char* kernel, Argument good, Argument bad) {
  CUfunction function = test::load_function(kernel);
  CUstream on = stream();
  CUstream other = stream();
  CUevent done = event();
  const Mark mark;
  const Mark others;
  need(test::launch_with(function, on, good));
  need(cuStreamSynchronize(on));
  const Gate gate(on);
  for (uint32_t number = 1; number <= 5; ++number) {
    mark.write(on, number);
    need(test::launch_with(function, on, number == 3 ? bad : good));
  }
  need(cuEventRecord(done, on));
  need(cuStreamWaitEvent(other, done, 0));
  others.write(other, 1);
  gate.open();
  const CUresult error = cuCtxSynchronize();
  const char* name = nullptr;
  EXPECT(cuFuncGetName(&name, function) != CUDA_SUCCESS, true);
  EXPECT(others.last(), 0);
  return std::to_string(error) + " at mark " + std::to_string(mark.last());
}

}  // namespace

CHECK(marks_show_progress) {
  using Clock = std::chrono::steady_clock;
  CUstream on = stream();
  const Mark mark;
  mark.write(on, 1);
  OK(cuLaunchHostFunc(
      on, [](void*) { usleep(500'000); }, nullptr));
  mark.write(on, 2);
  Clock::duration longest{};
  int queries_at_first = 0;
  for (CUresult state = CUDA_ERROR_NOT_READY; state == CUDA_ERROR_NOT_READY; usleep(1000)) {
    const Clock::time_point start = Clock::now();
    state = cuStreamQuery(on);
    longest = std::max(longest, Clock::now() - start);
    queries_at_first += mark.last() == 1;
  }
  EXPECT(longest < std::chrono::milliseconds(250), true);
  EXPECT(queries_at_first > 1, true);
  EXPECT(mark.last(), 2);
}

CHECK(kernel_that_waits_for_a_flag) {
  CUfunction await_flag = test::load_function(test::kAwaitFlag);
  CUstream on = stream();
  CUstream other = stream();
  const Address on_host = pinned(4);
  for (const Address flag : {on_host, plain(4)}) {
    about(flag == on_host ? "set by the CPU" : "set by another stream");
    OK(test::launch_with(await_flag, on, flag));
    for (int query = 0; query < 3; ++query, usleep(5000)) EXPECT(cuStreamQuery(on), 600);
    if (flag == on_host) {
      *static_cast<volatile uint8_t*>(host(flag)) = 1;
    } else {
      OK(cuStreamWriteValue32(other, flag, 1, 0));
    }
    OK(cuStreamSynchronize(on));
  }
}

RISKY_CHECK(marks_stop_at_a_bad_access, kContext) {
  EXPECT(stop_at_third(test::kLoad, plain(4), Address{}), "700 at mark 3");
}

RISKY_CHECK(marks_stop_at_a_trap, kContext) {
  CUfunction trap = test::load_function(test::kTrap);
  const Mark mark;
  const Gate gate(nullptr);
  mark.write(nullptr, 1);
  OK(test::launch_with(trap, nullptr));
  mark.write(nullptr, 2);
  gate.open();
  EXPECT(cuCtxSynchronize(), 719);
  EXPECT(mark.last(), 1);
}

RISKY_CHECK(marks_stop_at_an_assert, kContext) {
  const int printed = memfd_create("stderr", 0);
  dup2(printed, STDERR_FILENO);
  EXPECT(stop_at_third(test::kAssert, 1U, 0U), "710 at mark 3");
  char text[200] = "";
  EXPECT(pread(printed, text, sizeof text - 1, 0) > 0 ? text : "nothing", test::kFailedAssert);
}

}  // namespace memguard::conformance
