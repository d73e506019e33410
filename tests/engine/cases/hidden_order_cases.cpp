// Order that the calls do not show, order that they only seem to give, and races that are easy to lose.
#include <dlfcn.h>

#include <atomic>
#include <cstring>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"
#include "tests/support/unwrapped.h"

using namespace memguard::test;

namespace {

// A second context of the same device, with a buffer of zeros. The first is current again afterwards.
struct OtherContext {
  OtherContext() { use_device(0); }
  ~OtherContext() {
    release_holds();
    use_device(0);
    cuCtxDestroy(context);
  }

  CUcontext first = use_device(0);
  CUcontext context = create_context();
  Address buffer = filled(0);
};

// The copy follows the legacy stream of the context that has its source, and no non-blocking stream.
template <class Send>
void copy_to_another_context(bool faulty, const Send& send) {
  const Pair pair(faulty);
  const OtherContext other;
  pair.write_late(faulty ? pair.first : CU_STREAM_LEGACY);
  OK(cuCtxSetCurrent(other.context));
  const CUresult result = send(other, pair.buffer);
  pair.overtake(CU_STREAM_LEGACY);
  conclude(result, contents(other.buffer) == pattern(1, 100, 200, 7));
}

// A symbol that the headers may lack.
template <typename... Arguments>
CUresult call_newer(const char* symbol, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, symbol);
  CHECK(function != nullptr);
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

void count_call(void* calls) { ++*static_cast<std::atomic<int>*>(calls); }

// Captures a fill and a host function. Meanwhile another stream reads the fill's bytes, which is no race.
void capture_beside_a_read(const Pair& pair, std::atomic<int>& calls) {
  OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
  OK(cuLaunchHostFunc(pair.first, count_call, &calls));
  OK(pair.read(pair.second));
}

void replay_three_times(const Pair& pair, CUgraph graph, const std::atomic<int>& calls) {
  CHECK(contents(pair.out) == Bytes(kBuffer, 1));
  CUgraphExec executable = instantiate(graph);
  for (int i = 0; i < 3; ++i) OK(cuGraphLaunch(executable, pair.first));
  conclude(CUDA_SUCCESS, contents(pair.buffer) == pattern(1, 100, 200, 7) && calls == 3);
}

}  // namespace

CASE_AND_TWIN(peer_copy) {
  copy_to_another_context(faulty, [&](const OtherContext& other, Address from) {
    if (!faulty) release_holds();  // the call may wait
    return cuMemcpyPeer(other.buffer, other.context, from, other.first, kBuffer);
  });
}

CASE_AND_TWIN(peer_copy_on_the_null_stream) {
  copy_to_another_context(faulty, [](const OtherContext& other, Address from) {
    return cuMemcpyPeerAsync(other.buffer, other.context, from, other.first, kBuffer, nullptr);
  });
}

CASE_AND_TWIN(plain_copy_from_another_context) {
  copy_to_another_context(faulty, [&](const OtherContext& other, Address from) {
    if (!faulty) release_holds();
    return cuMemcpy(other.buffer, from, kBuffer);
  });
}

// What the source's legacy stream does next follows the copy too.
CASE(write_after_a_peer_copy) {
  const Pair pair;
  const OtherContext other;
  OK(cuCtxSetCurrent(other.context));
  hold(CU_STREAM_LEGACY);
  OK(cuMemcpyPeerAsync(other.buffer, other.context, pair.buffer, other.first, kBuffer, nullptr));
  use_device(0);
  const CUresult result = cuMemsetD8Async(pair.buffer, 7, kBuffer, CU_STREAM_LEGACY);
  finish();
  OK(cuCtxSetCurrent(other.context));
  conclude(result, contents(other.buffer) == Bytes(kBuffer, 1));
}

// A launch follows the earlier ones of its own executable graph, and no other's.
CASE_AND_TWIN(graph_on_two_streams) {
  const Pair pair(faulty);
  const auto make = [&] {
    begin_capture(pair.first);
    OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
    CUgraphExec graph = instantiate(end_capture(pair.first));
    OK(cuGraphUpload(graph, pair.first));
    finish();
    return graph;
  };
  CUgraphExec earlier = make();
  CUgraphExec later = faulty ? make() : earlier;
  hold(pair.first);
  OK(cuGraphLaunch(earlier, pair.first));
  pair.conclude_by_order(cuGraphLaunch(later, pair.second));
}

// As PyTorch's cudaMallocAsync backend does, whenever the last reference to a captured tensor goes.
CASE(graphs_own_memory_is_freed_under_its_launch) {
  const Pair pair(false);
  const Address sevens = filled(7);
  CUdeviceptr owned = 0;
  begin_capture(pair.second);
  OK(cuMemAllocAsync(&owned, kBuffer, pair.second));
  OK(cuMemcpyDtoDAsync(owned, sevens, 200, pair.second));
  OK(cuMemcpyDtoDAsync(pair.out + 100, owned, 200, pair.second));
  CUgraphExec graph = instantiate(end_capture(pair.second));
  OK(cuGraphUpload(graph, pair.first));
  finish();
  hold(pair.first);
  OK(cuGraphLaunch(graph, pair.first));
  const CUresult result = cuMemFreeAsync(owned, pair.second);
  conclude(result, contents(pair.out) == pattern(0, 100, 200, 7));
}

// Only on memory that is marked as synchronous does a blocking copy within the device wait.
CASE_AND_TWIN(read_after_a_blocking_copy) {
  const Pair pair(faulty);
  const Address sevens = filled(7);
  const unsigned synchronous = faulty ? 0 : 1;
  for (const Address side : {sevens, pair.buffer})
    OK(cuPointerSetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, side));
  if (faulty) hold(CU_STREAM_LEGACY);
  OK(cuMemcpyDtoD(pair.buffer + 100, sevens, 200));
  hold(CU_STREAM_LEGACY);
  pair.read_and_conclude();
}

// The driver may read a small source at once, if only the rule of the legacy stream holds the upload back.
CASE_AND_TWIN(small_upload_behind_a_download) {
  const Pair pair(faulty);
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  unsigned char* staging = pinned(9);
  hold(blocking);
  OK(cuMemcpyDtoHAsync(staging, pair.buffer, kBuffer, blocking));
  if (!faulty) order(blocking, CU_STREAM_LEGACY);
  const CUresult result = cuMemcpyHtoDAsync(pair.out, staging, kBuffer, CU_STREAM_LEGACY);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// CUDA 13's cudaDeviceSynchronize names one context.
CASE_AND_TWIN(wait_for_another_context) {
  const Pair pair(faulty);
  const OtherContext other;
  pair.write_late(pair.first);
  if (!faulty) release_holds();
  OK(call("cuCtxSynchronize", 13000, faulty ? other.context : other.first));
  pair.read_and_conclude();
}

CASE_AND_TWIN(wait_for_a_green_context) {
  const Pair pair(faulty);
  CUcontext primary = use_device(0);
  CUcontext green_context = nullptr;
  CUgreenCtx green = create_green_context();
  OK(cuCtxGetCurrent(&green_context));
  OK(cuCtxSetCurrent(primary));
  pair.write_late(pair.first);
  if (!faulty) release_holds();
  OK(cuCtxSetCurrent(faulty ? green_context : primary));
  OK(cuCtxSynchronize());
  OK(cuCtxSetCurrent(primary));
  pair.read_and_conclude();
  OK(cuGreenCtxDestroy(green));
}

// The event's own last record was long ago.
CASE(event_node_is_changed) {
  const Pair pair;
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphExec executable = nullptr;
  CUgraphNodeParams changed{};
  changed.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD;
  changed.eventRecord.event = new_event();
  OK(cuEventRecord(changed.eventRecord.event, pair.first));
  OK(cuGraphCreate(&graph, 0));
  OK(cuGraphAddEventRecordNode(&node, graph, nullptr, 0, new_event()));
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphExecNodeSetParams(executable, node, &changed));
  pair.write_late(pair.first);
  OK(cuGraphLaunch(executable, pair.first));
  OK(cuStreamWaitEvent(pair.second, changed.eventRecord.event, 0));
  pair.read_and_conclude();
}

// NCCL records one event after each launch, and waits for it before the next, in captures too.
CASE_AND_TWIN(event_that_was_captured) {
  const Pair pair(faulty);
  CUevent event = new_event();
  begin_capture(pair.first);
  OK(cuEventRecord(event, pair.first));
  OK(cuStreamWaitEvent(pair.first, event, 0));
  OK(cuGraphDestroy(end_capture(pair.first)));
  OK(cuEventRecord(event, pair.first));
  OK(cuStreamWaitEvent(pair.second, event, 0));
  pair.write_late(pair.first);
  OK(cuEventRecord(event, pair.first));
  if (!faulty) OK(cuStreamWaitEvent(pair.second, event, 0));
  pair.read_and_conclude();
}

CASE_AND_TWIN(many_uses_of_other_blocks) {
  const Pair pair(faulty);
  for (std::size_t at = 0; at < kBuffer; at += 1024) make_block(pair.buffer + at, 1024, pair.first);
  pair.write_late(pair.first);
  for (std::size_t i = 0; i < 300; ++i)
    OK(cuMemsetD8Async(pair.buffer + 1024 * (1 + i % 3), 1, 1024, pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuMemcpyDtoDAsync(pair.out, pair.buffer, 1024, pair.second);
  pair.overtake(pair.second);
  Bytes expected = pattern(0, 0, 1024, 1);
  std::memset(&expected[100], 7, 200);
  conclude(result, contents(pair.out) == expected);
}

CASE_AND_TWIN(source_of_the_oldest_of_many_uploads) {
  constexpr std::size_t kPiece = 64;
  const Pair pair(faulty);
  unsigned char* staging = pinned(7);
  hold(pair.first, new_hold_before_an_upload());
  for (std::size_t at = 0; at < kBuffer; at += kPiece)
    OK(cuMemcpyHtoDAsync(pair.out + at, staging + at, kPiece, pair.first));
  if (!faulty) finish(pair.first);
  std::memset(staging, 9, kPiece);
  release_holds_at_a_finding();
  const CUresult result = cuStreamSynchronize(pair.first);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 7));
}

// No label says that the variable is on the device, and no call has allocated it.
CASE_AND_TWIN(unlabelled_upload_to_a_variable) {
  const Pair pair(faulty);
  CUdeviceptr table = 0;
  std::size_t size = 0;
  const unsigned char* sevens = pinned(7);
  OK(cuModuleGetGlobal(&table, &size, load_module(), "table"));
  hold(pair.first);
  OK(cuMemcpyAsync(table + 100, address_of(sevens), 50, pair.first));
  pair.order_unless_faulty();
  const CUresult result = cuMemcpyAsync(pair.out, table, size, pair.second);
  pair.overtake(pair.second);
  conclude(result, contents(pair.out) == pattern(0, 100, 50, 7));
}

CASE(capture_whose_start_was_not_seen) {
  const Pair pair;
  std::atomic<int> calls = 0;
  OK(unwrapped<decltype(cuStreamBeginCapture)>("cuStreamBeginCapture_v2")(pair.first,
                                                                          CU_STREAM_CAPTURE_MODE_GLOBAL));
  capture_beside_a_read(pair, calls);
  replay_three_times(pair, end_capture(pair.first), calls);
}

CASE(capture_into_the_same_graph_again) {
  const Pair pair;
  std::atomic<int> calls = 0;
  begin_capture(pair.first);
  capture_beside_a_read(pair, calls);
  CUgraph graph = end_capture(pair.first);
  OK(call_newer("cuStreamBeginRecaptureToGraph", pair.first, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, nullptr,
                nullptr));
  capture_beside_a_read(pair, calls);
  replay_three_times(pair, end_capture(pair.first), calls);
}

// The fill goes to a command list of Direct3D's, and not to the stream.
CASE(capture_for_a_graphics_queue) {
  struct {
    void* affinities = nullptr;
    int affinity_count = 0;
    void* graphics = this;
  } in_graphics;
  struct {
    int type = 1;
    void* list = this;
  } commands;
  void* capture = &commands;
  CUcontext context = nullptr;
  OK(call("cuCtxCreate", 12050, &context, &in_graphics, 0U, 0));
  const Pair pair;
  OK(call_newer("cuStreamBeginCaptureToCig", pair.first, &capture));
  OK(cuMemsetD8Async(pair.buffer, 7, kBuffer, pair.first));
  OK(call_newer("cuStreamEndCaptureToCig", pair.first));
  hold(pair.first);
  const CUresult result = pair.read(pair.second);
  conclude(result, contents(pair.out) == Bytes(kBuffer, 1));
}

// Its start tells the CPU that the fill is over, and it fills the source of the upload behind it.
CASE(newer_host_function) {
  const Pair pair;
  const Address uploaded = filled(0);
  unsigned char* staging = pinned(0);
  const CUhostFn fill_source = [](void* bytes) {
    std::memset(static_cast<unsigned char*>(bytes) + 1, 5, kBuffer - 1);
    std::atomic_ref(*static_cast<unsigned char*>(bytes)).store(5);
  };
  OK(cuMemsetD8Async(pair.buffer + 100, 7, 200, pair.first));
  OK(call_newer("cuLaunchHostFunc_v2", pair.first, fill_source, staging, 0U));
  hold(pair.first);
  OK(cuMemcpyHtoDAsync(uploaded, staging, kBuffer, pair.first));
  while (std::atomic_ref(*staging) == 0) CHECK_EQ(cuStreamQuery(pair.first), CUDA_ERROR_NOT_READY);
  pair.read_and_conclude();
  CHECK(contents(uploaded) == Bytes(kBuffer, 5));
}
