// Executable graphs: instantiating, updating and launching.
#include <algorithm>
#include <csignal>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/graph.h"
#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/switches.h"
#include "tests/simulators/cuda/tool.h"

namespace memguard::sim {
namespace {

struct Exec {
  std::shared_ptr<Graph> graph;
  cuuint64_t flags = 0;
  Point last_launch;
};

using Execs = Handles<Exec, CUgraphExec>;

/// An order that the edges allow. Of the nodes that are ready the newest goes first, so a missing edge shows.
std::vector<const Node*> running_order(const Graph& graph) {
  std::unordered_map<CUgraphNode, std::vector<Node*>> dependents;
  std::unordered_map<Node*, size_t> waiting;
  std::vector<Node*> ready;
  for (const auto& node : graph.nodes) {
    for (CUgraphNode earlier : node->dependencies) dependents[earlier].push_back(node.get());
    waiting[node.get()] = node->dependencies.size();
    if (node->dependencies.empty()) ready.push_back(node.get());
  }
  std::vector<const Node*> order;
  while (!ready.empty()) {
    Node* node = ready.back();
    ready.pop_back();
    order.push_back(node);
    for (Node* later : dependents[node->handle()]) {
      if (--waiting[later] == 0) ready.push_back(later);
    }
  }
  return order;
}

void check_fills(const Graph& graph, const Context& context) {
  for (const auto& node : graph.nodes) {
    if (node->work.params.type == CU_GRAPH_NODE_TYPE_MEMSET) check_node(node->work, context);
    if (node->work.child) check_fills(*node->work.child, context);
  }
}

/// A graph that allocates or frees can have only one executable at a time.
void require_sole_exec(const Graph& graph) {
  for (const auto& node : graph.nodes) {
    if (!node->work.block) continue;
    for (const auto& [handle, exec] : Execs::all()) {
      for (const auto& twin : exec->graph->nodes)
        require(twin->original_id != node->id, CUDA_ERROR_NOT_SUPPORTED);
    }
    return;
  }
}

void instantiate_with_flags(CUgraphExec* out, CUgraph handle, unsigned long long flags) {
  const Context& context = current_context();
  const Graph& graph = graph_of(handle);
  require(out != nullptr && running_order(graph).size() == graph.nodes.size());
  check_fills(graph, context);
  require_sole_exec(graph);
  *out = Execs::add(std::make_shared<Exec>(Exec{clone(graph), flags}));
}

void instantiate(CUgraphExec* out, CUgraph handle, CUgraphNode* bad_node, char* log, size_t log_size) {
  set_optional(bad_node, nullptr);
  if (log_size > 0) set_optional(log, '\0');
  instantiate_with_flags(out, handle, 0);
}

void instantiate_with_params(CUgraphExec* out, CUgraph handle, CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  at(params).hErrNode_out = nullptr;
  params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  instantiate_with_flags(out, handle, params->flags);
  params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void destroy(CUgraphExec handle) { Execs::remove(handle); }
void get_flags(CUgraphExec handle, cuuint64_t* out) { at(out) = Execs::get(handle)->flags; }

/// A tool hears of each kernel as if it were launched.
void upload_kernels(const Graph& graph, Context& context) {
  for (const auto& node : graph.nodes) {
    if (node->work.child) upload_kernels(*node->work.child, context);
    if (node->work.launch) kernel_task(node->work.launch, context, node->for_tool());
  }
}

void upload(CUgraphExec handle, CUstream stream) {
  const Exec& exec = *Execs::get(handle);
  forbid_capture(*stream_of(stream));
  if (Tool* tool = g_tool) {
    tool->graph_begins();
    upload_kernels(*exec.graph, *stream_of(stream)->context);
  }
}

bool names_freed_small_block(const Graph& graph) {
  const auto freed = [](Address address) {
    return find_region(address) == nullptr && Slab::find(address) != nullptr;
  };
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const auto& node) {
    const CUgraphNodeParams& params = node->work.params;
    if (!node->enabled || params.type != CU_GRAPH_NODE_TYPE_MEMCPY) return false;
    const CUDA_MEMCPY3D& copy = params.memcpy.copyParams;
    return (copy.dstMemoryType != CU_MEMORYTYPE_HOST && freed(copy.dstDevice)) ||
           (copy.srcMemoryType != CU_MEMORYTYPE_HOST && freed(copy.srcDevice));
  });
}

void launch(CUgraphExec handle, CUstream stream_handle) {
  const auto stream = stream_of(stream_handle);
  Exec& exec = *Execs::get(handle);
  forbid_capture(*stream);
  for (const auto& node : exec.graph->nodes) {
    const bool still_allocated =
        node->work.params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && node->work.block->allocated();
    require(!still_allocated || (exec.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0);
  }
  // The real driver crashes here, presumably on its own record of the freed block.
  if (names_freed_small_block(*exec.graph)) std::raise(SIGSEGV);
  enqueue(*stream, {}, {exec.last_launch});
  if (Tool* tool = g_tool) tool->graph_begins();
  enqueue_graph(*stream, *exec.graph);
  exec.last_launch = stream->tail();
  if (switches().launches_block) wait_for(stream->tail());
}

CUgraphExecUpdateResultInfo compare(const Graph& old_graph, const Graph& new_graph) {
  if (old_graph.nodes.size() != new_graph.nodes.size()) return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  std::unordered_map<CUgraphNode, CUgraphNode> twins;
  for (size_t i = 0; i < old_graph.nodes.size(); ++i) {
    twins[old_graph.nodes[i]->handle()] = new_graph.nodes[i]->handle();
  }
  for (const auto& old_node : old_graph.nodes) {
    Node& node = node_of(twins[old_node->handle()]);
    std::vector<CUgraphNode> dependencies = old_node->dependencies;
    for (CUgraphNode& dependency : dependencies) dependency = twins[dependency];
    if (dependencies != node.dependencies)
      return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node.handle()};
    if (node.work.params.type != old_node->work.params.type) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, node.handle()};
    }
    if (!node.work.child) continue;
    const CUgraphExecUpdateResultInfo inner = compare(*old_node->work.child, *node.work.child);
    if (inner.result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return inner;
  }
  return {CU_GRAPH_EXEC_UPDATE_SUCCESS};
}

CUgraphExecUpdateResultInfo try_update(CUgraphExec handle, CUgraph graph_handle) {
  Graph& graph = *Execs::get(handle)->graph;
  const CUgraphExecUpdateResultInfo info = compare(graph, graph_of(graph_handle));
  if (info.result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return info;
  const std::shared_ptr<Graph> update = clone(graph_of(graph_handle));
  for (size_t i = 0; i < graph.nodes.size(); ++i) graph.nodes[i]->work = update->nodes[i]->work;
  graph.user_objects = update->user_objects;
  return info;
}

void update_v2(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  require(info != nullptr);
  *info = try_update(handle, graph);
  require(info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
}

void update(CUgraphExec handle, CUgraph graph, CUgraphNode* bad_node, CUgraphExecUpdateResult* result) {
  const CUgraphExecUpdateResultInfo info = try_update(handle, graph);
  set_optional(bad_node, info.errorNode);
  set_optional(result, info.result);
  require(info.result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
}

bool& enabled(CUgraphExec handle, CUgraphNode original) {
  Node& node = node_in_exec(handle, original);
  const CUgraphNodeType type = node.work.params.type;
  require(type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
          type == CU_GRAPH_NODE_TYPE_MEMSET);
  return node.enabled;
}

void set_enabled(CUgraphExec handle, CUgraphNode node, unsigned value) { enabled(handle, node) = value != 0; }
void get_enabled(CUgraphExec handle, CUgraphNode node, unsigned* out) { at(out) = enabled(handle, node); }

}  // namespace

Node& node_in_exec(CUgraphExec exec, CUgraphNode original) {
  return find_in_clone(*Execs::get(exec)->graph, original);
}

void enqueue_graph(Stream& stream, const Graph& graph) {
  std::vector<std::shared_ptr<void>> kept(graph.user_objects.begin(), graph.user_objects.end());
  for (const Node* node : running_order(graph)) {
    if (node->enabled) enqueue_node(stream, node->work, node);
    if (node->work.block) kept.push_back(node->work.block);
  }
  // The launch keeps the graph's user objects and memory until it has run.
  enqueue(stream, [kept] { return Progress::kDone; });
}

ENTRY(cuGraphInstantiate, , 10000, instantiate);
ENTRY(cuGraphInstantiate, _v2, 11000, instantiate);
ENTRY(cuGraphInstantiateWithFlags, , 11040, instantiate_with_flags);
TWINS(cuGraphInstantiateWithParams, , _ptsz, 12000, instantiate_with_params);
ENTRY(cuGraphExecDestroy, , 10000, destroy);
ENTRY(cuGraphExecGetFlags, , 12000, get_flags);
TWINS(cuGraphUpload, , _ptsz, 11010, upload);
TWINS(cuGraphLaunch, , _ptsz, 10000, launch);
ENTRY(cuGraphExecUpdate, , 10020, update);
ENTRY(cuGraphExecUpdate, _v2, 12000, update_v2);
ENTRY(cuGraphNodeSetEnabled, , 11060, set_enabled);
ENTRY(cuGraphNodeGetEnabled, , 11060, get_enabled);

}  // namespace memguard::sim
