// Order that the calls do not show: between contexts, and between the launches of a graph.
#include <dlfcn.h>
#include <unistd.h>

#include "tests/simulators/conformance/scene.h"
#include "tests/simulators/cuda/newer_abi.h"

namespace memguard::conformance {

namespace {

/// Whether a stream's work is still not done, after time enough.
bool stays_busy(CUstream on) {
  for (int ms = 0; ms < 20 && cuStreamQuery(on) == CUDA_ERROR_NOT_READY; ++ms) usleep(1000);
  return cuStreamQuery(on) == CUDA_ERROR_NOT_READY;
}

}  // namespace

RISKY_CHECK(copies_between_contexts, kProcess) {
  CUcontext first = context();
  const Address from = plain(64);
  const Address out = pinned(64);
  CUstream blocking = stream(CU_STREAM_DEFAULT);
  CUstream apart = stream();
  CUcontext second = new_context();
  const Address to = plain(64);
  const std::pair<const char*, std::function<CUresult()>> copies[] = {
      {"cuMemcpyPeer", [&] { return cuMemcpyPeer(to, second, from, first, 64); }},
      {"cuMemcpyPeerAsync", [&] { return cuMemcpyPeerAsync(to, second, from, first, 64, nullptr); }},
      {"cuMemcpy", [&] { return cuMemcpy(to, from, 64); }}};
  WAITS(blocking, cuMemcpyDtoH(host(out), from, 64), true);
  WAITS(apart, cuMemcpyDtoH(host(out), from, 64), false);
  for (const auto& [name, start] : copies) {
    about(name);
    const auto copy_and_wait = [&copy = start] { return need(copy()), cuStreamSynchronize(nullptr); };
    EXPECT(waits_for(blocking, true, copy_and_wait), true);
    EXPECT(waits_for(apart, false, copy_and_wait), false);
    const Gate gate(nullptr);
    OK(start());
    OK(cuCtxSetCurrent(first));
    OK(cuMemsetD8Async(from, 1, 64, nullptr));
    EXPECT(stays_busy(nullptr), true);
    gate.open();
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(second));
  }
}

RISKY_CHECK(synchronizing_a_named_context, kProcess) {
  int version = 0;
  need(cuDriverGetVersion(&version));
  if (version < 13000) skip("the driver is too old");
  const auto synchronize = reinterpret_cast<CUresult (*)(CUcontext)>(entry_point("cuCtxSynchronize", 13000));
  CUcontext first = context();
  CUstream held = stream();
  CUcontext second = new_context();
  WAITS(held, synchronize(first), true);
  OK(cuCtxSetCurrent(first));
  WAITS(held, synchronize(second), false);
  WAITS(held, synchronize(nullptr), true);
}

CHECK(one_graph_on_two_streams) {
  CUstream first = stream();
  CUstream second = stream();
  const Address device = plain(64);
  begin_capture(first);
  OK(cuMemsetD8Async(device, 1, 64, first));
  CUgraph graph = end_capture(first);
  CUgraphExec exec = instantiate(graph);
  for (CUgraphExec later : {exec, instantiate(graph)}) {
    about(later == exec ? "one executable" : "two executables");
    const auto launch_both = [&] {
      need(cuGraphLaunch(exec, first));
      need(cuGraphLaunch(later, second));
      return cuStreamSynchronize(second);
    };
    OK(launch_both());
    WAITS(first, launch_both(), later == exec);
  }
}

CHECK(event_nodes_that_are_changed) {
  CUstream on = stream();
  CUstream other = stream();
  CUevent before = event();
  CUevent after = event();
  const auto changed_graph = [&](CUgraphNodeType type) {
    CUgraph graph = new_graph();
    CUgraphNode node = nullptr;
    const auto add =
        type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ? cuGraphAddEventWaitNode : cuGraphAddEventRecordNode;
    need(add(&node, graph, nullptr, 0, before));
    CUgraphExec exec = instantiate(graph);
    CUgraphNodeParams params{};
    params.type = type;
    params.eventRecord.event = after;  // a wait's lies in the same place
    OK(cuGraphExecNodeSetParams(exec, node, &params));
    need(cuGraphLaunch(exec, on));
    need(cuStreamSynchronize(on));
    return exec;
  };
  CUgraphExec records = changed_graph(CU_GRAPH_NODE_TYPE_EVENT_RECORD);
  CUgraphExec waits = changed_graph(CU_GRAPH_NODE_TYPE_WAIT_EVENT);
  for (CUevent named : {before, after}) {
    about(named == before ? "the old event" : "the new event");
    WAITS(on, (need(cuGraphLaunch(records, on)), cuEventSynchronize(named)), named == after);
    WAITS(other, (need(cuEventRecord(named, other)), need(cuGraphLaunch(waits, on)), cuStreamSynchronize(on)),
          named == after);
  }
}

CHECK(host_function_with_a_mode) {
  const auto queue = reinterpret_cast<decltype(&sim::newer::cuLaunchHostFunc_v2)>(
      dlsym(RTLD_DEFAULT, "cuLaunchHostFunc_v2"));
  if (queue == nullptr) skip("the driver is too old");
  CUstream on = stream();
  int calls = 0;
  for (const unsigned mode : {0, 1})
    OK(queue(
        on, [](void* count) { ++*static_cast<int*>(count); }, &calls, mode));
  OK(cuStreamSynchronize(on));
  EXPECT(calls, 2);
}

CHECK(capturing_a_graph_again) {
  const auto begin_again = reinterpret_cast<decltype(&sim::newer::cuStreamBeginRecaptureToGraph)>(
      dlsym(RTLD_DEFAULT, "cuStreamBeginRecaptureToGraph"));
  if (begin_again == nullptr) skip("the driver is too old");
  CUstream on = stream();
  const Address device = plain(64);
  begin_capture(on);
  OK(cuMemsetD8Async(device, 1, 64, on));
  CUgraph graph = end_capture(on);
  OK(begin_again(on, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, nullptr, nullptr));
  OK(cuMemsetD8Async(device, 2, 64, on));
  EXPECT(end_capture(on) == graph && nodes(graph).size() == 1, true);
  EXPECT(byte_at(device), 0);
  OK(cuGraphLaunch(instantiate(graph), on));
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(device), 2);
}

}  // namespace memguard::conformance
