// Graph nodes, launches and user objects.
#include <unistd.h>
#include <atomic>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

CUresult add_copy(const End& to, const End& from, size_t width, size_t height) {
  const CUDA_MEMCPY3D copy = shape_3d(to, from, width, height, 1);
  CUgraphNode node = nullptr;
  return cuGraphAddMemcpyNode(&node, new_graph(), nullptr, 0, &copy, context());
}

CUgraph upload_graph(Address to, uint8_t value, CUstream on) {
  const Address from = pinned(64, value);
  begin_capture(on);
  OK(cuMemcpyHtoDAsync(to, host(from), 64, on));
  return end_capture(on);
}

std::string run(CUgraphExec exec, CUstream on) {
  const CUresult launched = cuGraphLaunch(exec, on);
  return std::to_string(launched) + " then " + std::to_string(cuStreamSynchronize(on));
}

std::string side(CUmemorytype type, Address offset, size_t x, size_t y, size_t pitch, size_t rows) {
  return "type " + std::to_string(type) + " at " + std::to_string(offset) + " xy " + std::to_string(x) + "," +
         std::to_string(y) + " pitch " + std::to_string(pitch) + "x" + std::to_string(rows);
}

/// Ends a capture of one copy, and describes its node.
std::string captured_copy(CUstream on, Address to, Address from) {
  CUDA_MEMCPY3D c{};
  need(cuGraphMemcpyNodeGetParams(nodes(end_capture(on)).at(0), &c));
  const Address source = c.srcMemoryType == kHost ? reinterpret_cast<Address>(c.srcHost) : c.srcDevice;
  const Address destination = c.dstMemoryType == kHost ? reinterpret_cast<Address>(c.dstHost) : c.dstDevice;
  return std::to_string(c.WidthInBytes) + "x" + std::to_string(c.Height) + "x" + std::to_string(c.Depth) +
         " to " + side(c.dstMemoryType, destination - to, c.dstXInBytes, c.dstY, c.dstPitch, c.dstHeight) +
         " from " + side(c.srcMemoryType, source - from, c.srcXInBytes, c.srcY, c.srcPitch, c.srcHeight);
}

}  // namespace

CHECK(nodes_added_by_hand) {
  const Address base = blocks("#.#");
  const End out{kDevice, plain(64), 1};
  EXPECT(add_copy(out, {kDevice, base, 64}, 1, 2), 0);
  EXPECT(add_copy(out, {kHost, pageable(64), 1}, 1, 2), 0);
  EXPECT(add_copy(out, {kDevice, base, 2 * kG}, 1, 2), 1);
  EXPECT(add_copy(out, {kDevice, base + kG, 1}, 1, 2), 1);
  EXPECT(add_copy(out, {kDevice, base, 1}, 1, 65), 1);
  EXPECT(add_copy(out, {kDevice, base, 1}, 0, 1), 1);
  EXPECT(add_copy(out, {.type = kDevice, .address = base, .pitch = kG, .y = 1}, 1, 1), 0);
  CUgraphNode node = nullptr;
  const CUDA_MEMSET_NODE_PARAMS sparse{base, 2 * kG, 0, 1, 1, 2};
  EXPECT(cuGraphAddMemsetNode(&node, new_graph(), nullptr, 0, &sparse, context()), 1);
}

CHECK(captured_parameters) {
  CUstream on = stream();
  const Address to = plain(kPage);
  const Address from = pinned(kPage);
  begin_capture(on);
  OK(cuMemcpyHtoDAsync(to + 8, host(from), 64, on));
  EXPECT(captured_copy(on, to, from),
         "64x1x1 to type 2 at 8 xy 0,0 pitch 0x0 from type 1 at 0 xy 0,0 pitch 0x0");
  begin_capture(on);
  OK(cuMemcpyAsync(to + 8, from, 64, on));
  EXPECT(captured_copy(on, to, from),
         "64x1x1 to type 4 at 8 xy 0,0 pitch 0x0 from type 4 at 0 xy 0,0 pitch 0x0");
  const CUDA_MEMCPY2D rows = shape_2d({kDevice, to, 128, 4, 1}, {kHost, from, 64, 2, 3}, 32, 2);
  begin_capture(on);
  OK(cuMemcpy2DAsync(&rows, on));
  EXPECT(captured_copy(on, to, from),
         "32x2x1 to type 2 at 0 xy 4,1 pitch 128x0 from type 1 at 0 xy 2,3 pitch 64x0");
  begin_capture(on);
  OK(cuMemsetD16Async(to, 3, 10, on));
  OK(cuMemcpyAsync(to, from, 0, on));
  const std::vector<CUgraphNode> list = nodes(end_capture(on));
  EXPECT(list.size(), 1);
  CUDA_MEMSET_NODE_PARAMS fill{};
  OK(cuGraphMemsetNodeGetParams(list.at(0), &fill));
  EXPECT(fill.elementSize * 1000 + fill.width * 10 + fill.height, 2101);
  EXPECT(fill.pitch, 0);
}

CHECK(updates_and_children) {
  CUstream on = stream();
  const Address to = plain(64);
  CUgraph graph = upload_graph(to, 1, on);
  CUgraphExec exec = instantiate(graph);
  CUgraphNode node = nodes(graph).at(0);
  CUgraphExecUpdateResultInfo info{};
  OK(cuGraphExecUpdate(exec, upload_graph(to, 2, on), &info));
  EXPECT(cuGraphExecUpdate(exec, new_graph(), &info), 910);
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(byte_at(to), 2);
  const CUDA_MEMCPY3D copy = shape_3d({kDevice, to}, {kHost, pinned(64, 3)}, 64, 1, 1);
  OK(cuGraphExecMemcpyNodeSetParams(exec, node, &copy, context()));
  OK(cuGraphNodeSetEnabled(exec, node, 0));
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(byte_at(to), 2);
  OK(cuGraphNodeSetEnabled(exec, node, 1));
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(byte_at(to), 3);
  CUgraph parent = new_graph();
  OK(cuGraphAddChildGraphNode(&node, parent, nullptr, 0, graph));
  OK(cuGraphDestroy(graph));
  EXPECT(run(instantiate(parent), on), "0 then 0");
  EXPECT(byte_at(to), 1);
}

CHECK(scratch_owned_by_a_graph) {
  CUstream on = stream();
  const Address to = plain(64);
  begin_capture(on);
  const Address scratch = pooled(64, on);
  OK(cuMemsetD8Async(scratch, 4, 64, on));
  EXPECT(cuMemcpyDtoDAsync(scratch + 1, to, 64, on), 1);
  OK(cuMemcpyDtoDAsync(to, scratch, 64, on));
  OK(cuMemFreeAsync(scratch, on));
  CUgraph graph = end_capture(on);
  CUgraphExec exec = instantiate(graph);
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(byte_at(to), 4);
  about("what such a graph can no longer do");
  CUgraph copy = nullptr;
  CUgraphNode node = nullptr;
  EXPECT(cuGraphClone(&copy, graph), 801);
  EXPECT(cuGraphAddChildGraphNode(&node, new_graph(), nullptr, 0, graph), 801);
  CUgraphExec second = nullptr;
  EXPECT(cuGraphInstantiateWithFlags(&second, graph, 0), 801);
  OK(cuGraphExecDestroy(exec));
  EXPECT(cuGraphInstantiateWithFlags(&second, graph, 0), 0);
}

CHECK(user_objects) {
  static std::atomic<bool> destroyed;
  CUstream on = stream();
  CUgraph graph = upload_graph(plain(64), 1, on);
  CUuserObject object = nullptr;
  OK(cuUserObjectCreate(
      &object, nullptr, [](void*) { destroyed = true; }, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec exec = instantiate(graph);
  OK(cuGraphDestroy(graph));
  const Address gate = pinned(4);
  OK(cuStreamWaitValue32(on, gate, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(cuGraphLaunch(exec, on));
  OK(cuGraphExecDestroy(exec));
  EXPECT(destroyed.load(), false);
  host(gate)[0] = 1;
  OK(cuStreamSynchronize(on));
  for (int i = 0; i < 1000 && !destroyed; ++i) usleep(1000);
  EXPECT(destroyed.load(), true);
}

RISKY_CHECK(launch_after_a_remap, kContext) {
  CUstream on = stream();
  const Address to = blocks("#");
  CUgraphExec exec = instantiate(upload_graph(to, 5, on));
  EXPECT(run(exec, on), "0 then 0");
  OK(cuMemUnmap(to, kG));
  map_block(to, 0);
  EXPECT(run(exec, on), "0 then 0");
  EXPECT(byte_at(to), 5);
  OK(cuMemUnmap(to, kG));
  EXPECT(run(exec, on), "0 then 719");
}

RISKY_CHECK(first_launch_after_a_small_free, kContext) {
  CUstream on = stream();
  plain(64);  // keeps the granule in use
  const Address to = plain(64);
  CUgraphExec exec = instantiate(upload_graph(to, 5, on));
  OK(cuMemFree(to));
  SEGFAULTS(cuGraphLaunch(exec, on));
}

RISKY_CHECK(later_launch_after_a_small_free, kContext) {
  CUstream on = stream();
  plain(64);  // keeps the granule in use
  const Address to = plain(64);
  CUgraphExec exec = instantiate(upload_graph(to, 5, on));
  EXPECT(run(exec, on), "0 then 0");
  OK(cuMemFree(to));
  SEGFAULTS(cuGraphLaunch(exec, on));
}

RISKY_CHECK(launch_after_a_large_free, kContext) {
  CUstream on = stream();
  const Address to = plain(4 * kG);
  CUgraphExec exec = instantiate(upload_graph(to, 5, on));
  OK(cuMemFree(to));
  EXPECT(run(exec, on), "0 then 719");
}

RISKY_CHECK(fill_node_after_a_large_free, kContext) {
  CUstream on = stream();
  const CUDA_MEMSET_NODE_PARAMS fill{plain(4 * kG), 0, 2, 1, 3000, 1};
  CUgraph graph = new_graph();
  CUgraphNode node = nullptr;
  OK(cuGraphAddMemsetNode(&node, graph, nullptr, 0, &fill, context()));
  CUgraphExec exec = instantiate(graph);
  OK(cuMemFree(fill.dst));
  EXPECT(run(exec, on), "0 then 719");
}

}  // namespace memguard::conformance
