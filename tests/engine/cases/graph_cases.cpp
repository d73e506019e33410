// Copy and fill nodes, judged when they are added and when they are launched.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 3000;
constexpr std::size_t kLarge = 8 * kMiB;  // the driver unmaps a block of this size when it is freed

CUgraph create_graph() {
  CUgraph graph = nullptr;
  OK(cuGraphCreate(&graph, 0));
  return graph;
}

CUresult add_copy(CUgraph graph, const Copy& copy, CUgraphNode* node) {
  const CUDA_MEMCPY3D description = describe_3d(copy);
  return cuGraphAddMemcpyNode(node, graph, nullptr, 0, &description, use_device(0));
}

CUgraph graph_of(const Copy& copy, CUgraphNode* node) {
  CUgraph graph = create_graph();
  OK(add_copy(graph, copy, node));
  return graph;
}

CUresult add_fill(CUgraph graph, Address to, std::size_t size) {
  const CUDA_MEMSET_NODE_PARAMS fill{to, 0, 2, 1, size, 1};
  CUgraphNode node = nullptr;
  return cuGraphAddMemsetNode(&node, graph, nullptr, 0, &fill, use_device(0));
}

CUgraph capture(Scene& scene, const Copy& copy) {
  begin_capture(scene.stream);
  OK(copy_1d(copy, scene.stream));
  return end_capture(scene.stream);
}

// Keeps the graph, whose nodes name those of the executable in updates.
CUgraphExec instantiate_and_keep(CUgraph graph) {
  CUgraphExec executable = nullptr;
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

void launch(Scene& scene, CUgraphExec executable, const Copy& expected) {
  scene.model.copy(expected.to, expected.from, expected.extent);
  scene.conclude(cuGraphLaunch(executable, scene.stream));
}

void launch_if_added(Scene& scene, CUgraph graph, CUresult added) {
  if (added == CUDA_SUCCESS) OK(cuGraphLaunch(instantiate(graph), scene.stream));
  scene.conclude(added);
}

Copy linear(const Side& to, const Side& from) {
  return {{to.label, to.base, kSize, 1}, {from.label, from.base, kSize, 1}, {kSize}};
}

// A node first copies from a buffer that will be freed, and is then pointed at one that stays.
struct Redirection {
  Scene scene;
  const Address to = scene.device(kSize);
  const Copy stale = linear(on_device(to), on_device(scene.device(kLarge)));
  const Copy current = linear(on_device(to), on_device(scene.device(kSize)));
  CUgraphNode node = nullptr;
  CUgraph graph = graph_of(stale, &node);

  void free_and_launch(CUgraphExec executable) {
    scene.free_early(stale.from.base);
    launch(scene, executable, current);
  }
};

}  // namespace

CASE_AND_TWIN(launch_after_free) {
  Scene scene;
  const Copy upload = linear(on_device(scene.device(kLarge)), on_host(scene.pinned(kSize)));
  CUgraphExec executable = instantiate(capture(scene, upload));
  note_unsigned("at_freed", upload.to.base);
  if (faulty) scene.free_early(upload.to.base);
  launch(scene, executable, upload);
}

CASE_AND_TWIN(second_launch_after_unmap) {
  Scene scene;
  const Address base = scene.blocks("##");
  const Copy copy = linear(on_device(scene.device(kSize)), on_device(base));
  CUgraphNode node = nullptr;
  CUgraphExec executable = instantiate(graph_of(copy, &node));
  OK(cuGraphLaunch(executable, scene.stream));
  OK(cuStreamSynchronize(scene.stream));
  OK(cuMemsetD8(copy.to.base, 2, kSize));
  scene.model.look();
  scene.unmap_early(faulty ? base : base + kGranule);
  launch(scene, executable, copy);
}

// Nothing waits between the two launches, so the first has not yet killed the context.
CASE(faulty_graph_launched_twice) {
  Scene scene;
  const Address block = scene.blocks("#");
  CUgraphNode node = nullptr;
  CUgraphExec executable =
      instantiate(graph_of(linear(on_device(scene.device(kSize)), on_device(block)), &node));
  scene.unmap_early(block);
  for (int i = 0; i < 2; ++i) OK(cuGraphLaunch(executable, scene.stream));
  scene.conclude(cuStreamSynchronize(scene.stream));
}

CASE_AND_TWIN(fill_node_after_free) {
  Scene scene;
  const Address to = scene.device(kLarge);
  CUgraph graph = create_graph();
  OK(add_fill(graph, to, kSize));
  CUgraphExec executable = instantiate(graph);
  if (faulty) scene.free_early(to);
  scene.model.fill(on_device(to), {kSize}, 2);
  scene.conclude(cuGraphLaunch(executable, scene.stream));
}

CASE_AND_TWIN(child_graph_after_free) {
  Scene scene;
  const Copy copy = linear(on_device(scene.device(kSize)), on_device(scene.device(kLarge)));
  CUgraphNode node = nullptr;
  CUgraph parent = create_graph();
  OK(cuGraphAddChildGraphNode(&node, parent, nullptr, 0, graph_of(copy, &node)));
  CUgraphExec executable = instantiate(parent);
  if (faulty) scene.free_early(copy.from.base);
  launch(scene, executable, copy);
}

CASE_AND_TWIN(added_copy_past_the_end) {
  Scene scene;
  const Copy copy = linear(on_device(scene.device(faulty ? 1000 : kSize)), on_host(scene.pinned(kSize)));
  CUgraph graph = create_graph();
  CUgraphNode node = nullptr;
  scene.model.copy(copy.to, copy.from, copy.extent);
  launch_if_added(scene, graph, add_copy(graph, copy, &node));
}

CASE_AND_TWIN(added_fill_past_the_end) {
  Scene scene;
  const Address to = scene.device(faulty ? 1000 : kSize);
  CUgraph graph = create_graph();
  scene.model.fill(on_device(to), {kSize}, 2);
  launch_if_added(scene, graph, add_fill(graph, to, kSize));
}

CASE_AND_TWIN(added_sparse_copy) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "#.#" : "###"), 2 * kGranule, 2);
  const Copy copy{on_device(scene.device(4096), 512, 2), from, {333, 2}};
  CUgraph graph = create_graph();
  CUgraphNode node = nullptr;
  scene.model.copy(copy.to, copy.from, copy.extent);
  launch_if_added(scene, graph, add_copy(graph, copy, &node));
}

CASE(remap_between_launches) {
  Scene scene;
  const Address block = scene.blocks("#");
  const Copy copy = linear(on_host(scene.pinned(kSize)), on_device(block));
  CUgraphExec executable = instantiate(capture(scene, copy));
  launch(scene, executable, copy);
  unmap_block(block);
  map_block(block);
  scene.model.forget(block, kGranule);
  scene.model.watch(Label::kDevice, block, kGranule);
  launch(scene, executable, copy);
}

CASE(node_changed_before_instantiation) {
  Redirection change;
  const CUDA_MEMCPY3D description = describe_3d(change.current);
  OK(cuGraphMemcpyNodeSetParams(change.node, &description));
  change.free_and_launch(instantiate(change.graph));
}

CASE(node_changed_in_the_executable) {
  Redirection change;
  CUgraphExec executable = instantiate_and_keep(change.graph);
  const CUDA_MEMCPY3D description = describe_3d(change.current);
  OK(cuGraphExecMemcpyNodeSetParams(executable, change.node, &description, use_device(0)));
  change.free_and_launch(executable);
}

CASE(whole_executable_updated) {
  Redirection change;
  CUgraphExec executable = instantiate_and_keep(change.graph);
  CUgraphNode node = nullptr;
  CUgraphExecUpdateResultInfo outcome{};
  OK(cuGraphExecUpdate(executable, graph_of(change.current, &node), &outcome));
  change.free_and_launch(executable);
}

CASE(stale_node_disabled) {
  Redirection change;
  CUgraphNode node = nullptr;
  OK(add_copy(change.graph, change.current, &node));
  CUgraphExec executable = instantiate_and_keep(change.graph);
  OK(cuGraphNodeSetEnabled(executable, change.node, 0));
  change.free_and_launch(executable);
}

CASE(stale_node_destroyed) {
  Redirection change;
  CUgraphNode node = nullptr;
  OK(add_copy(change.graph, change.current, &node));
  OK(cuGraphDestroyNode(change.node));
  change.free_and_launch(instantiate(change.graph));
}

CASE(memory_that_the_graph_owns) {
  Scene scene;
  const Copy copy = linear(on_host(scene.pinned(kSize)), on_host(scene.pinned(kSize)));
  CUdeviceptr owned = 0;
  begin_capture(scene.stream);
  OK(cuMemAllocAsync(&owned, kSize, scene.stream));
  OK(copy_1d(linear(on_device(owned), copy.from), scene.stream));
  OK(copy_1d(linear(copy.to, on_device(owned)), scene.stream));
  OK(cuMemFreeAsync(owned, scene.stream));
  CUgraphExec executable = instantiate(end_capture(scene.stream));
  launch(scene, executable, copy);
  scene.free_early(scene.device(64));  // a change to the table, so that the next launch is judged anew
  launch(scene, executable, copy);
}

// One graph allocates. A second one frees, but has only been captured when the memory is used.
CASE(captured_free_changes_nothing_yet) {
  Scene scene;
  CUdeviceptr owned = 0;
  begin_capture(scene.stream);
  OK(cuMemAllocAsync(&owned, kSize, scene.stream));
  CUgraph allocating = end_capture(scene.stream);
  OK(cuGraphLaunch(instantiate_and_keep(allocating), scene.stream));
  OK(cuStreamSynchronize(scene.stream));
  begin_capture(scene.stream);
  OK(cuMemFreeAsync(owned, scene.stream));
  CUgraph freeing = end_capture(scene.stream);
  scene.model.watch(Label::kDevice, owned, kSize);
  scene.blocking(linear(on_host(scene.pageable(kSize)), on_device(owned)), copy_1d);
  OK(cuGraphLaunch(instantiate_and_keep(freeing), scene.stream));
}
