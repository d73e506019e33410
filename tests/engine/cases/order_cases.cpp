// Work on several streams. Each faulty case lacks one wait, which its twin has.
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"

using namespace memguard::test;

namespace {

CUgraphExec graph_that_writes(const Pair& pair) {
  begin_capture(pair.first);
  OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
  CUgraphExec graph = instantiate(end_capture(pair.first));
  OK(cuGraphUpload(graph, pair.first));
  finish();
  return graph;
}

}  // namespace

CASE_AND_TWIN(read_after_write) {
  const Pair pair(faulty);
  pair.write_late(pair.first);
  pair.order_unless_faulty();
  note_unsigned("at_fault", pair.buffer + 100);
  pair.read_and_conclude();
}

CASE_AND_TWIN(write_after_read) {
  const Pair pair(faulty);
  hold(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.second);
  pair.overtake(pair.second);
  conclude(result,
           contents(pair.out) == Bytes(kBuffer, 1) && contents(pair.buffer) == pattern(1, 100, 200, 7));
}

CASE_AND_TWIN(write_after_write) {
  const Pair pair(faulty);
  const unsigned char* nines = pinned(9);
  pair.write_late(pair.first);
  pair.order_unless_faulty();
  const CUresult result = cuMemcpyHtoDAsync(pair.buffer + 100, nines, 200, pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.buffer) == pattern(1, 100, 200, 9));
}

CASE_AND_TWIN(upload_after_download) {
  const Pair pair(faulty);
  unsigned char* host = pinned(0);
  hold(pair.first);
  OK(cuMemcpyDtoHAsync(host, pair.buffer, kBuffer, pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuMemcpyHtoDAsync(pair.out, host, kBuffer, pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// The twin's columns lie between the other's, which needs no order.
CASE_AND_TWIN(columns) {
  const Pair pair(faulty);
  const std::size_t later = faulty ? 31 : 32;
  hold(pair.first);
  OK(cuMemsetD2D8Async(pair.buffer, 512, 7, 32, 8, pair.first));
  const CUresult result = cuMemsetD2D8Async(pair.buffer + later, 512, 9, 32, 8, pair.second);
  pair.overtake(pair.second);
  Bytes expected(kBuffer, 1);
  for (std::size_t row = 0; row < kBuffer; row += 512) {
    std::memset(&expected[row], 7, 32);
    std::memset(&expected[row + later], 9, 32);
  }
  conclude(result, contents(pair.buffer) == expected);
}

CASE_AND_TWIN(kernel_after_whole_write) {
  const Pair pair(faulty);
  hold(pair.first);
  OK(cuMemsetD8Async(pair.buffer, 7, kBuffer, pair.first));
  pair.order_unless_faulty();
  const CUresult result = launch_with(pair.store, pair.second, pair.buffer + 64, 0x09090909U);
  pair.overtake(pair.second);
  conclude(result, contents(pair.buffer) == pattern(7, 64, 4, 9));
}

// Twice from one line: the second time needs no proof.
CASE_AND_TWIN(download_after_kernel) {
  const Pair pair(faulty);
  bool right = true;
  CUresult result = CUDA_SUCCESS;
#pragma GCC unroll 1
  for (unsigned char value = 8; value <= 9; ++value) {
    hold(pair.first);
    OK(launch_with(pair.store, pair.first, pair.buffer + 64, 0x01010101U * value));
    if (!faulty) finish(pair.first);
    Bytes host(kBuffer);
    result = cuMemcpyDtoH(host.data(), pair.buffer, kBuffer);
    right = right && host == pattern(1, 64, 4, value);
    finish();
  }
  conclude(result, right);
}

CASE_AND_TWIN(read_after_graph) {
  const Pair pair(faulty);
  CUgraphExec graph = graph_that_writes(pair);
  hold(pair.first);
  OK(cuGraphLaunch(graph, pair.first));
  pair.order_unless_faulty();
  pair.read_and_conclude();
}

CASE_AND_TWIN(graph_after_read) {
  const Pair pair(faulty);
  CUgraphExec graph = graph_that_writes(pair);
  hold(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuGraphLaunch(graph, pair.second);
  pair.overtake(pair.second);
  conclude(result,
           contents(pair.out) == Bytes(kBuffer, 1) && contents(pair.buffer) == pattern(1, 100, 200, 7));
}

CASE_AND_TWIN(destroyed_stream) {
  const Pair pair(faulty);
  CUstream ending = new_stream();
  pair.write_late(ending);
  if (!faulty) order(ending, pair.second);
  OK(cuStreamDestroy(ending));
  pair.read_and_conclude();
}

// The event was recorded before the work that it is meant to stand for.
CASE_AND_TWIN(event_recorded_too_early) {
  const Pair pair(faulty);
  CUevent event = new_event();
  OK(cuEventRecord(event, pair.first));
  pair.write_late(pair.first);
  if (!faulty) OK(cuEventRecord(event, pair.first));
  OK(cuStreamWaitEvent(pair.second, event, 0));
  pair.read_and_conclude();
}

// Only a blocking stream waits for the legacy one.
CASE_AND_TWIN(legacy_stream) {
  const Pair pair(faulty);
  CUstream later = new_stream(faulty ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
  pair.write_late(nullptr);
  const CUresult result = pair.read(later);
  pair.overtake(later);
  pair.expect_written(result);
}

CASE_AND_TWIN(default_stream_of_another_thread) {
  const Pair pair(faulty);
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
  const Pair pair(faulty);
  CUstream captured = new_stream();
  const Address spare = filled(0);
  pair.write_late(pair.first);
  pair.order_unless_faulty();
  OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuMemsetD8Async(spare, 5, kBuffer, captured));
  const CUresult result = pair.read(pair.second);
  CUgraph graph = end_capture(captured);
  pair.overtake(pair.second);
  finish();
  OK(cuGraphLaunch(instantiate(graph), captured));
  CHECK(contents(spare) == Bytes(kBuffer, 5));
  pair.expect_written(result);
}

CASE_AND_TWIN(unmap_under_a_copy) {
  const Pair pair(faulty);
  const Address block = reserve_blocks(1);
  map_block(block);
  OK(cuMemsetD8(block, 7, kBuffer));
  finish();
  hold(pair.first);
  OK(cuMemcpyDtoDAsync(pair.out + 100, block + 8, 200, pair.first));
  if (!faulty) finish(pair.first);
  const CUresult result = cuMemUnmap(block, kGranule);
  release_holds();
  const CUresult sticky = cuCtxSynchronize();
  if (sticky != CUDA_SUCCESS) note("sticky", sticky);
  OK(sticky);
  conclude(result, contents(pair.out) == pattern(0, 100, 200, 7));
}

CASE_AND_TWIN(free_on_another_stream) {
  const Pair pair(faulty);
  CUdeviceptr old = 0;
  CUdeviceptr next = 0;
  OK(cuMemAllocAsync(&old, kBuffer, pair.second));
  OK(cuMemsetD8Async(old, 7, kBuffer, pair.second));
  order(pair.second, pair.first);
  hold(pair.first);
  OK(cuMemcpyDtoDAsync(pair.out + 100, old, 200, pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuMemFreeAsync(old, pair.second);
  OK(cuMemAllocAsync(&next, kBuffer, pair.second));
  OK(cuMemsetD8Async(next, 9, kBuffer, pair.second));
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(0, 100, 200, 7));
}

CASE_AND_TWIN(block_handed_out_again) {
  const Pair pair(faulty);
  make_block(pair.buffer, kBuffer, pair.second);
  hold(pair.first);
  OK(pair.read(pair.first));
  pair.order_unless_faulty();
  end_block(pair.buffer);
  make_block(pair.buffer + 512, 512, pair.second);
  const CUresult result = cuMemsetD8Async(pair.buffer + 512, 7, 512, pair.second);
  end_block(pair.buffer + 512);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// The first upload is lost. Once that is known, the later ones are not.
CASE_AND_TWIN(staging_buffer_reused) {
  const Pair pair(faulty);
  unsigned char* staging = pinned(7);
  const std::array targets = {filled(0), filled(0), filled(0)};
  hold(pair.first, new_hold_before_an_upload());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    std::memset(staging, static_cast<int>(7 + i), kBuffer);
    OK(cuMemcpyHtoDAsync(targets[i], staging, kBuffer, pair.first));
    if (!faulty) finish(pair.first);
  }
  note("first_right", contents(targets[0]) == Bytes(kBuffer, 7));
  conclude(CUDA_SUCCESS,
           contents(targets[1]) == Bytes(kBuffer, 8) && contents(targets[2]) == Bytes(kBuffer, 9));
}

CASE_AND_TWIN(source_changed_before_the_wait) {
  const Pair pair(faulty);
  unsigned char* staging = pinned(7);
  hold(pair.first, new_hold_before_an_upload());
  OK(cuMemcpyHtoDAsync(pair.out, staging, kBuffer, pair.first));
  if (!faulty) finish(pair.first);
  std::memset(staging, 9, kBuffer);
  release_holds_at_a_finding();
  const CUresult result = cuStreamSynchronize(pair.first);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 7));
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
    release_holds();
    hold(pair.first);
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
    release_holds();
    free_device(allocate_device(kBuffer));
    hold(pair.first);
  });
}

CASE(by_a_host_function) {
  ordered_by([](const Pair& pair) {
    static std::atomic<bool> reached;
    OK(cuLaunchHostFunc(
        pair.first, [](void*) { reached = true; }, nullptr));
    release_holds();
    hold(pair.first);
    // On the simulator, a stream runs only when it is asked. No answer here says that it is done.
    while (!reached) CHECK_EQ(cuStreamQuery(pair.first), CUDA_ERROR_NOT_READY);
  });
}

CASE(by_a_value) {
  ordered_by([](const Pair& pair) {
    const Address flag = allocate_device(4);
    OK(cuMemsetD32Async(flag, 0, 1, pair.second));
    OK(cuStreamSynchronize(pair.second));
    OK(cuStreamWriteValue32(pair.first, flag, 1, 0));
    hold(pair.first);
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
    release_holds();  // so many streams share the held one's hardware queue
    std::vector<CUstream> others(2000);
    for (CUstream& other : others) OK(cuEventRecord(event, other = new_stream()));
    for (CUstream other : others) OK(cuStreamDestroy(other));
  });
}

CASE(host_function_fills_the_source) {
  const Pair pair;
  unsigned char* staging = pinned(0);
  hold(pair.first);
  for (std::size_t round = 0; round < 4; ++round) {
    OK(cuLaunchHostFunc(
        pair.first, [](void* bytes) { std::memset(bytes, *static_cast<unsigned char*>(bytes) + 1, kBuffer); },
        staging));
    OK(cuMemcpyHtoDAsync(pair.out + round * 100, staging, 100, pair.first));
    if (round == 1) release_holds();
    cuStreamQuery(pair.first);
  }
  const Bytes bytes = contents(pair.out);
  conclude(CUDA_SUCCESS,
           bytes[0] == 1 && bytes[100] == 2 && bytes[200] == 3 && bytes[399] == 4 && bytes[400] == 0);
}

CASE(download_fills_the_source) {
  const Pair pair;
  unsigned char* staging = pinned(0);
  OK(cuMemcpyDtoHAsync(staging, pair.buffer, kBuffer, pair.first));
  hold(pair.first);
  OK(cuMemcpyHtoDAsync(pair.out, staging, kBuffer, pair.first));
  release_holds();
  while (cuStreamQuery(pair.first) == CUDA_ERROR_NOT_READY) usleep(100);
  conclude(CUDA_SUCCESS, contents(pair.out) == Bytes(kBuffer, 1));
}

// The wait for the blocking stream is no wait for the download.
CASE(legacy_download_fills_the_source) {
  const Pair pair;
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  unsigned char* staging = pinned(9);
  OK(cuMemsetD8Async(pair.out, 0, 1, blocking));
  OK(cuMemcpyDtoHAsync(staging, pair.buffer, kBuffer, CU_STREAM_LEGACY));
  order(CU_STREAM_LEGACY, pair.second);
  OK(cuStreamSynchronize(blocking));
  hold(pair.second);
  const CUresult result = cuMemcpyHtoDAsync(pair.out, staging, kBuffer, pair.second);
  OK(cuStreamSynchronize(CU_STREAM_LEGACY));
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// As halo and interior kernels do.
CASE(kernels_share_an_allocation) {
  const Pair pair;
  hold(pair.first);
  OK(launch_with(pair.store, pair.first, pair.buffer, 0x07070707U));
  OK(launch_with(pair.store, pair.second, pair.buffer + 4, 0x07070707U));
  const CUresult result = cuMemsetD8Async(pair.buffer + 8, 7, 92, pair.second);
  conclude(result, contents(pair.buffer) == pattern(1, 0, 100, 7));
}

CASE(download_of_what_a_kernel_only_reads) {
  const Pair pair;
  CUfunction load = load_function(kLoad);
  hold(pair.first);
  OK(launch_with(load, pair.first, pair.buffer));
  Bytes host(kBuffer);
  const CUresult result = cuMemcpyDtoH(host.data(), pair.buffer, kBuffer);
  finish();
  conclude(result, host == Bytes(kBuffer, 1));
}
