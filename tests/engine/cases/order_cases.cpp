// Work on several streams. Each faulty case lacks one wait, which its twin has.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/support/cuda_scene.h"
#include "tests/support/kernels.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 4096;
using Bytes = std::vector<unsigned char>;

CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent new_event(unsigned flags = CU_EVENT_DISABLE_TIMING) {
  CUevent event = nullptr;
  OK(cuEventCreate(&event, flags));
  return event;
}

// Keeps a stream behind the CPU, as real work does.
void delay(CUstream stream) {
  OK(cuLaunchHostFunc(
      stream,
      [](void*) {
        const char* milliseconds = std::getenv("DELAY_MS");
        usleep(1000 * std::atoi(milliseconds != nullptr ? milliseconds : "30"));
      },
      nullptr));
}

void order(CUstream first, CUstream then) {
  CUevent event = new_event();
  OK(cuEventRecord(event, first));
  OK(cuStreamWaitEvent(then, event, 0));
  OK(cuEventDestroy(event));
}

Address filled(unsigned char value, std::size_t size = kSize) {
  const Address address = allocate_device(size);
  OK(cuMemsetD8(address, value, size));
  OK(cuCtxSynchronize());
  return address;
}

unsigned char* pinned(unsigned char value) {
  void* memory = nullptr;
  OK(cuMemAllocHost(&memory, kSize));
  return static_cast<unsigned char*>(std::memset(memory, value, kSize));
}

Bytes contents(Address address, std::size_t size = kSize) {
  Bytes bytes(size);
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes;
}

// `kSize` bytes of `around`, but for some of `value`.
Bytes pattern(unsigned char around, std::size_t first, std::size_t count, unsigned char value) {
  Bytes bytes(kSize, around);
  std::memset(&bytes[first], value, count);
  return bytes;
}

void conclude(CUresult result, bool right) {
  note("result", result);
  note("bytes", right ? "right" : "wrong");
}

// Two streams, a buffer of ones, an output of zeros, and a kernel that is loaded.
struct Pair {
  CUstream first = new_stream();
  CUstream second = new_stream();
  Address buffer = filled(1);
  Address out = filled(0);
  CUfunction store = load_function(kStore);

  Pair() {
    OK(launch_with(store, first, out, 0U));
    OK(cuCtxSynchronize());
  }
  void order_unless(bool faulty) const {
    if (!faulty) order(first, second);
  }
  // The earlier work of most cases.
  void write_late(CUstream stream) const {
    delay(stream);
    OK(cuMemsetD8Async(buffer + 100, 7, 200, stream));
  }
  CUresult read(CUstream stream) const { return cuMemcpyDtoDAsync(out, buffer, kSize, stream); }
  void expect_written(CUresult result) const { conclude(result, contents(out) == pattern(1, 100, 200, 7)); }
  void read_and_conclude() const { expect_written(read(second)); }
};

CUgraphExec graph_that_writes(const Pair& pair) {
  begin_capture(pair.first);
  OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
  CUgraphExec graph = instantiate(end_capture(pair.first));
  OK(cuGraphUpload(graph, pair.first));
  OK(cuCtxSynchronize());
  return graph;
}

template <class... Arguments>
void tell_memguard(const char* function, Arguments... arguments) {
  if (void* found = dlsym(RTLD_DEFAULT, function))
    reinterpret_cast<void (*)(Arguments...)>(found)(arguments...);
}

}  // namespace

CASE_AND_TWIN(read_after_write) {
  const Pair pair;
  pair.write_late(pair.first);
  pair.order_unless(faulty);
  note_unsigned("at_fault", pair.buffer + 100);
  pair.read_and_conclude();
}

CASE_AND_TWIN(write_after_read) {
  const Pair pair;
  delay(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless(faulty);
  const CUresult result = cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.second);
  conclude(result, contents(pair.out) == Bytes(kSize, 1) && contents(pair.buffer) == pattern(1, 100, 200, 7));
}

CASE_AND_TWIN(write_after_write) {
  const Pair pair;
  pair.write_late(pair.first);
  pair.order_unless(faulty);
  const CUresult result = cuMemcpyHtoDAsync(pair.buffer + 100, pinned(9), 200, pair.second);
  conclude(result, contents(pair.buffer) == pattern(1, 100, 200, 9));
}

CASE_AND_TWIN(upload_after_download) {
  const Pair pair;
  unsigned char* host = pinned(0);
  delay(pair.first);
  OK(cuMemcpyDtoHAsync(host, pair.buffer, kSize, pair.first));
  pair.order_unless(faulty);
  const CUresult result = cuMemcpyHtoDAsync(pair.out, host, kSize, pair.second);
  conclude(result, contents(pair.out) == Bytes(kSize, 1));
}

// The twin's columns lie between the other's, which needs no order.
CASE_AND_TWIN(columns) {
  const Pair pair;
  const std::size_t later = faulty ? 31 : 32;
  delay(pair.first);
  OK(cuMemsetD2D8Async(pair.buffer, 512, 7, 32, 8, pair.first));
  const CUresult result = cuMemsetD2D8Async(pair.buffer + later, 512, 9, 32, 8, pair.second);
  Bytes expected(kSize, 1);
  for (std::size_t row = 0; row < kSize; row += 512) {
    std::memset(&expected[row], 7, 32);
    std::memset(&expected[row + later], 9, 32);
  }
  conclude(result, contents(pair.buffer) == expected);
}

CASE_AND_TWIN(kernel_after_whole_write) {
  const Pair pair;
  delay(pair.first);
  OK(cuMemsetD8Async(pair.buffer, 7, kSize, pair.first));
  pair.order_unless(faulty);
  const CUresult result = launch_with(pair.store, pair.second, pair.buffer + 64, 0x09090909U);
  conclude(result, contents(pair.buffer) == pattern(7, 64, 4, 9));
}

CASE_AND_TWIN(whole_write_after_kernel) {
  const Pair pair;
  delay(pair.first);
  OK(launch_with(pair.store, pair.first, pair.buffer + 64, 0x09090909U));
  pair.order_unless(faulty);
  const CUresult result = cuMemsetD8Async(pair.buffer, 7, kSize, pair.second);
  conclude(result, contents(pair.buffer) == Bytes(kSize, 7));
}

// Twice from one line: the second time needs no proof.
CASE_AND_TWIN(download_after_kernel) {
  const Pair pair;
  bool right = true;
  CUresult result = CUDA_SUCCESS;
#pragma GCC unroll 1
  for (unsigned char value = 8; value <= 9; ++value) {
    delay(pair.first);
    OK(launch_with(pair.store, pair.first, pair.buffer + 64, 0x01010101U * value));
    if (!faulty) OK(cuStreamSynchronize(pair.first));
    Bytes host(kSize);
    result = cuMemcpyDtoH(host.data(), pair.buffer, kSize);
    right = right && host == pattern(1, 64, 4, value);
    OK(cuCtxSynchronize());
  }
  conclude(result, right);
}

CASE_AND_TWIN(read_after_graph) {
  const Pair pair;
  CUgraphExec graph = graph_that_writes(pair);
  delay(pair.first);
  OK(cuGraphLaunch(graph, pair.first));
  pair.order_unless(faulty);
  pair.read_and_conclude();
}

CASE_AND_TWIN(graph_after_read) {
  const Pair pair;
  CUgraphExec graph = graph_that_writes(pair);
  delay(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless(faulty);
  const CUresult result = cuGraphLaunch(graph, pair.second);
  conclude(result, contents(pair.out) == Bytes(kSize, 1) && contents(pair.buffer) == pattern(1, 100, 200, 7));
}

CASE_AND_TWIN(destroyed_stream) {
  const Pair pair;
  pair.write_late(pair.first);
  pair.order_unless(faulty);
  OK(cuStreamDestroy(pair.first));
  pair.read_and_conclude();
}

// The event was recorded before the work that it is meant to stand for.
CASE_AND_TWIN(event_recorded_too_early) {
  const Pair pair;
  CUevent event = new_event();
  OK(cuEventRecord(event, pair.first));
  pair.write_late(pair.first);
  if (!faulty) OK(cuEventRecord(event, pair.first));
  OK(cuStreamWaitEvent(pair.second, event, 0));
  pair.read_and_conclude();
}

// Only a blocking stream waits for the legacy one.
CASE_AND_TWIN(legacy_stream) {
  const Pair pair;
  CUstream later = new_stream(faulty ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
  pair.write_late(nullptr);
  pair.expect_written(pair.read(later));
}

CASE_AND_TWIN(default_stream_of_another_thread) {
  const Pair pair;
  std::atomic<int> step = 0;
  std::thread other([&] {
    use_device(0);
    pair.write_late(CU_STREAM_PER_THREAD);
    if (!faulty) order(CU_STREAM_PER_THREAD, pair.second);
    for (step = 1; step != 2;) usleep(100);
  });
  while (step != 1) usleep(100);
  pair.read_and_conclude();
  step = 2;
  other.join();
}

CASE_AND_TWIN(beside_a_capture) {
  const Pair pair;
  CUstream captured = new_stream();
  const Address spare = filled(0);
  pair.write_late(pair.first);
  pair.order_unless(faulty);
  OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuMemsetD8Async(spare, 5, kSize, captured));
  const CUresult result = pair.read(pair.second);
  OK(run_capture(captured));
  CHECK(contents(spare) == Bytes(kSize, 5));
  pair.expect_written(result);
}

CASE_AND_TWIN(unmap_under_a_copy) {
  const Pair pair;
  const Address block = reserve_blocks(1);
  map_block(block);
  OK(cuMemsetD8(block, 7, kSize));
  OK(cuCtxSynchronize());
  delay(pair.first);
  OK(cuMemcpyDtoDAsync(pair.out + 100, block + 8, 200, pair.first));
  if (!faulty) OK(cuStreamSynchronize(pair.first));
  const CUresult result = cuMemUnmap(block, kGranule);
  const CUresult sticky = cuCtxSynchronize();
  if (sticky != CUDA_SUCCESS) note("sticky", sticky);
  OK(sticky);
  conclude(result, contents(pair.out) == pattern(0, 100, 200, 7));
}

CASE_AND_TWIN(free_on_another_stream) {
  const Pair pair;
  CUdeviceptr old = 0;
  CUdeviceptr next = 0;
  OK(cuMemAllocAsync(&old, kSize, pair.second));
  OK(cuMemsetD8Async(old, 7, kSize, pair.second));
  order(pair.second, pair.first);
  delay(pair.first);
  OK(cuMemcpyDtoDAsync(pair.out + 100, old, 200, pair.first));
  pair.order_unless(faulty);
  const CUresult result = cuMemFreeAsync(old, pair.second);
  OK(cuMemAllocAsync(&next, kSize, pair.second));
  OK(cuMemsetD8Async(next, 9, kSize, pair.second));
  conclude(result, contents(pair.out) == pattern(0, 100, 200, 7));
}

CASE_AND_TWIN(block_handed_out_again) {
  const Pair pair;
  tell_memguard("memguard_block_made", pair.buffer, kSize, pair.second);
  delay(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless(faulty);
  tell_memguard("memguard_block_ended", pair.buffer);
  tell_memguard("memguard_block_made", pair.buffer + 512, std::size_t{512}, pair.second);
  const CUresult result = cuMemsetD8Async(pair.buffer + 512, 7, 512, pair.second);
  tell_memguard("memguard_block_ended", pair.buffer + 512);
  OK(cuCtxSynchronize());
  conclude(result, contents(pair.out) == Bytes(kSize, 1));
}

// The first upload is lost. Once that is known, the later ones are not.
CASE_AND_TWIN(staging_buffer_reused) {
  const Pair pair;
  unsigned char* staging = pinned(7);
  const std::array targets = {filled(0), filled(0), filled(0)};
  delay(pair.first);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    std::memset(staging, static_cast<int>(7 + i), kSize);
    OK(cuMemcpyHtoDAsync(targets[i], staging, kSize, pair.first));
    if (!faulty) OK(cuStreamSynchronize(pair.first));
  }
  note("first_right", contents(targets[0]) == Bytes(kSize, 7));
  conclude(CUDA_SUCCESS, contents(targets[1]) == Bytes(kSize, 8) && contents(targets[2]) == Bytes(kSize, 9));
}

CASE_AND_TWIN(source_changed_before_the_wait) {
  const Pair pair;
  unsigned char* staging = pinned(7);
  delay(pair.first);
  OK(cuMemcpyHtoDAsync(pair.out, staging, kSize, pair.first));
  if (!faulty) OK(cuStreamSynchronize(pair.first));
  std::memset(staging, 9, kSize);
  const CUresult result = cuStreamSynchronize(pair.first);
  conclude(result, contents(pair.out) == Bytes(kSize, 7));
}

// The earlier stream waits for this thread, so memguard's wait cannot end.
CASE(earlier_stream_is_stuck) {
  const Pair pair;
  const Gate gate(pair.first);
#pragma GCC unroll 1
  for (int i = 0; i < 3; ++i) {
    OK(cuMemsetD8Async(pair.buffer, 7, kSize, pair.first));
    OK(pair.read(pair.second));
  }
  gate.open();
}

// In the following cases something orders the two, and the first stream is then busy with other work.
namespace {

template <class Wait>
void ordered_by(const Wait& wait) {
  const Pair pair;
  pair.write_late(pair.first);
  wait(pair);
  pair.read_and_conclude();
}

}  // namespace

CASE(by_event_query) {
  ordered_by([](const Pair& pair) {
    CUevent event = new_event();
    OK(cuEventRecord(event, pair.first));
    delay(pair.first);
    while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) usleep(100);
  });
}

CASE(by_a_third_stream) {
  ordered_by([](const Pair& pair) {
    CUstream between = new_stream();
    order(pair.first, between);
    order(between, pair.second);
    OK(cuStreamDestroy(between));
  });
}

CASE(by_a_free) {
  ordered_by([](const Pair& pair) {
    free_device(allocate_device(kSize));
    delay(pair.first);
  });
}

CASE(by_a_host_function) {
  ordered_by([](const Pair& pair) {
    static std::atomic<bool> reached;
    OK(cuLaunchHostFunc(
        pair.first, [](void*) { reached = true; }, nullptr));
    delay(pair.first);
    // On the simulator, streams run only while the program waits for one.
    for (CUstream idle = new_stream(); !reached;) {
      delay(idle);
      OK(cuStreamSynchronize(idle));
    }
  });
}

CASE(by_a_value) {
  ordered_by([](const Pair& pair) {
    const Address flag = allocate_device(4);
    OK(cuMemsetD32Async(flag, 0, 1, pair.second));
    OK(cuStreamSynchronize(pair.second));
    OK(cuStreamWriteValue32(pair.first, flag, 1, 0));
    delay(pair.first);
    OK(cuStreamWaitValue32(pair.second, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  });
}

// The read is queued first, and runs last.
CASE(by_a_value_that_later_work_writes) {
  const Pair pair;
  const Address flag = filled(0, 4);
  OK(cuStreamWaitValue32(pair.second, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  const CUresult result = pair.read(pair.second);
  pair.write_late(pair.first);
  OK(cuStreamWriteValue32(pair.first, flag, 1, 0));
  pair.expect_written(result);
}

CASE(by_an_event_that_a_graph_records) {
  const Pair pair;
  CUevent event = new_event();
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  OK(cuGraphCreate(&graph, 0));
  OK(cuGraphAddEventRecordNode(&node, graph, nullptr, 0, event));
  CUgraphExec executable = instantiate(graph);
  pair.write_late(pair.first);
  OK(cuGraphLaunch(executable, pair.first));
  OK(cuStreamWaitEvent(pair.second, event, 0));
  pair.read_and_conclude();
}

CASE(by_an_event_among_thousands_of_streams) {
  ordered_by([](const Pair& pair) {
    CUevent event = new_event();
    OK(cuEventRecord(event, pair.first));
    OK(cuStreamWaitEvent(pair.second, event, 0));
    std::vector<CUstream> others(2000);
    for (CUstream& other : others) OK(cuEventRecord(event, other = new_stream()));
    for (CUstream other : others) OK(cuStreamDestroy(other));
  });
}

CASE(host_function_fills_the_source) {
  const Pair pair;
  unsigned char* staging = pinned(0);
  for (std::size_t round = 0; round < 4; ++round) {
    OK(cuLaunchHostFunc(
        pair.first,
        [](void* bytes) {
          usleep(2000);
          std::memset(bytes, *static_cast<unsigned char*>(bytes) + 1, kSize);
        },
        staging));
    OK(cuMemcpyHtoDAsync(pair.out + round * 100, staging, 100, pair.first));
    cuStreamQuery(pair.first);
  }
  const Bytes bytes = contents(pair.out);
  conclude(CUDA_SUCCESS,
           bytes[0] == 1 && bytes[100] == 2 && bytes[200] == 3 && bytes[399] == 4 && bytes[400] == 0);
}

CASE(download_fills_the_source) {
  const Pair pair;
  unsigned char* staging = pinned(0);
  OK(cuMemcpyDtoHAsync(staging, pair.buffer, kSize, pair.first));
  delay(pair.first);
  OK(cuMemcpyHtoDAsync(pair.out, staging, kSize, pair.first));
  while (cuStreamQuery(pair.first) == CUDA_ERROR_NOT_READY) usleep(100);
  conclude(CUDA_SUCCESS, contents(pair.out) == Bytes(kSize, 1));
}

// As halo and interior kernels do.
// The wait for the blocking stream is no wait for the download.
CASE(legacy_download_fills_the_source) {
  const Pair pair;
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  unsigned char* staging = pinned(9);
  OK(cuMemsetD8Async(pair.out, 0, 1, blocking));
  OK(cuMemcpyDtoHAsync(staging, pair.buffer, kSize, CU_STREAM_LEGACY));
  order(CU_STREAM_LEGACY, pair.second);
  OK(cuStreamSynchronize(blocking));
  delay(pair.second);
  const CUresult result = cuMemcpyHtoDAsync(pair.out, staging, kSize, pair.second);
  OK(cuStreamSynchronize(CU_STREAM_LEGACY));
  conclude(result, contents(pair.out) == Bytes(kSize, 1));
}

CASE(kernels_share_an_allocation) {
  const Pair pair;
  delay(pair.first);
  OK(launch_with(pair.store, pair.first, pair.buffer, 0x07070707U));
  OK(launch_with(pair.store, pair.second, pair.buffer + 4, 0x07070707U));
  const CUresult result = cuMemsetD8Async(pair.buffer + 8, 7, 92, pair.second);
  conclude(result, contents(pair.buffer) == pattern(1, 0, 100, 7));
}

CASE(download_of_what_a_kernel_only_reads) {
  const Pair pair;
  CUfunction load = load_function(kLoad);
  delay(pair.first);
  OK(launch_with(load, pair.first, pair.buffer));
  Bytes host(kSize);
  const CUresult result = cuMemcpyDtoH(host.data(), pair.buffer, kSize);
  OK(cuCtxSynchronize());
  conclude(result, host == Bytes(kSize, 1));
}
