// The entry points that build, change and launch graphs.
#include "interpose/engine/graphs.h"

#include "interpose/engine/tracker.h"
#include "interpose/engine/transfers.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/translate.h"

namespace memguard::cuda {
namespace {

// The first fields of CUgraphNodeParams, which headers before CUDA 12.2 lack.
struct NodeParameters {
  CUgraphNodeType type;
  std::array<int, 3> reserved;
  union {
    struct {
      int flags;
      int reserved;
      CUcontext context;
      CUDA_MEMCPY3D copy;
    } memcpy;
    CUDA_MEMSET_NODE_PARAMS memset;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
  };
};
#if CUDA_VERSION >= 12020
static_assert(offsetof(NodeParameters, memcpy.copy) == offsetof(CUgraphNodeParams, memcpy.copyParams));
static_assert(offsetof(NodeParameters, memset.height) == offsetof(CUgraphNodeParams, memset.height));
static_assert(offsetof(NodeParameters, allocation.dptr) == offsetof(CUgraphNodeParams, alloc.dptr));
#endif

Transfer transfer_of(const CUDA_MEMCPY3D* copy) { return box(copy); }

Transfer transfer_of(const CUDA_MEMSET_NODE_PARAMS* fill) {
  if (fill == nullptr || (fill->elementSize != 1 && fill->elementSize != 2 && fill->elementSize != 4))
    return {};
  return fill_rows(fill->dst, fill->pitch, {fill->value, static_cast<uint8_t>(fill->elementSize)},
                   fill->width, fill->height);
}

Transfer transfer_of(const NodeParameters* node) {
  if (node == nullptr) return {};
  if (node->type == CU_GRAPH_NODE_TYPE_MEMCPY) return transfer_of(&node->memcpy.copy);
  return node->type == CU_GRAPH_NODE_TYPE_MEMSET ? transfer_of(&node->memset) : Transfer{};
}

// The driver knows the nodes however they were made, by capture too. The bodies of conditional nodes may
// never run, and are left out.
void read_nodes(const Driver& driver, CUgraph graph, std::vector<Use>& found) {
  size_t count = 0;
  if (driver.cuGraphGetNodes(graph, nullptr, &count) != CUDA_SUCCESS || count == 0) return;
  std::vector<CUgraphNode> nodes(count);
  if (driver.cuGraphGetNodes(graph, nodes.data(), &count) != CUDA_SUCCESS) return;
  for (size_t i = 0; i < count; ++i) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_MEMCPY3D copy{};
    CUDA_MEMSET_NODE_PARAMS fill{};
    CUgraph child = nullptr;
    driver.cuGraphNodeGetType(nodes[i], &type);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
        driver.cuGraphMemcpyNodeGetParams(nodes[i], &copy) == CUDA_SUCCESS) {
      found.push_back({.transfer = transfer_of(&copy), .number = i, .node = address_of(nodes[i])});
    } else if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
               driver.cuGraphMemsetNodeGetParams(nodes[i], &fill) == CUDA_SUCCESS) {
      found.push_back({.transfer = transfer_of(&fill), .number = i, .node = address_of(nodes[i])});
    } else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
               driver.cuGraphChildGraphNodeGetGraph(nodes[i], &child) == CUDA_SUCCESS) {
      read_nodes(driver, child, found);
    }
  }
}

std::vector<Use> nodes_of(Runtime& runtime, CUgraph graph) {
  std::vector<Use> nodes;
  read_nodes(Cuda::of(runtime).driver, graph, nodes);
  return nodes;
}

Status judge_node(const Tracker& tracker, const Route& call, const Transfer& transfer,
                  FunctionRef<Status()> forward) {
  if (!tracker || transfer.extent.empty()) return forward();
  return guard_node(tracker.thread(), call, transfer, forward);
}

// Its addresses may have been another allocation's, whose end must not count against the graph.
Status note_graph_memory(Tracker& tracker, Status status, const CUDA_MEM_ALLOC_NODE_PARAMS* allocation) {
  return tracker.on_success(status, [&](Table& table) {
    table.add({.address = allocation->dptr, .size = allocation->bytesize, .kind = Kind::external});
  });
}

template <class Parameters>
Status add_node(const Route& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                const Parameters* parameters, CUcontext context) {
  const Tracker tracker(call);
  return judge_node(tracker, call, transfer_of(parameters),
                    [&] { return call(node, graph, after, count, parameters, context); });
}

Status add_allocation_node(const Route& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                           size_t count, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  Tracker tracker(call);
  return note_graph_memory(tracker, call(node, graph, after, count, parameters), parameters);
}

Status add_any(const Route& call, NodeParameters* parameters, FunctionRef<Status()> forward) {
  Tracker tracker(call);
  const Status status = judge_node(tracker, call, transfer_of(parameters), forward);
  return status == 0 && parameters->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC
             ? note_graph_memory(tracker, status, &parameters->allocation)
             : status;
}

Status add_any_v1(const Route& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                  NodeParameters* parameters) {
  return add_any(call, parameters, [&] { return call(node, graph, after, count, parameters); });
}

Status add_any_v2(const Route& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                  const void* edges, size_t count, NodeParameters* parameters) {
  return add_any(call, parameters, [&] { return call(node, graph, after, edges, count, parameters); });
}

template <class Parameters>
Status set_node(const Route& call, CUgraphNode node, Parameters* parameters) {
  const Tracker tracker(call);
  return judge_node(tracker, call, transfer_of(parameters), [&] { return call(node, parameters); });
}

template <class Parameters, class... Context>
Status set_executable_node(const Route& call, CUgraphExec executable, CUgraphNode node,
                           Parameters* parameters, Context... context) {
  Tracker tracker(call);
  const Transfer transfer = transfer_of(parameters);
  return tracker.on_success(
      judge_node(tracker, call, transfer, [&] { return call(executable, node, parameters, context...); }),
      [&](Table&) {
        if constexpr (std::is_same_v<Parameters, NodeParameters>) {
          if (parameters->type == CU_GRAPH_NODE_TYPE_KERNEL) return;
        }
        Graphs::of(tracker.runtime()).node_updated(address_of(executable), address_of(node), transfer);
      });
}

template <class... Rest>
Status instantiate(const Route& call, CUgraphExec* executable, CUgraph graph, Rest... rest) {
  Tracker tracker(call);
  const Status status = call(executable, graph, rest...);
  if (tracker && status == CUDA_ERROR_INVALID_VALUE && graph != nullptr) {
    shielded(tracker.runtime(), [&] {
      explain_instantiation(tracker.thread(), call, status, nodes_of(tracker.runtime(), graph));
    });
  }
  return tracker.on_success(status, [&](Table&) {
    Runtime& runtime = tracker.runtime();
    const StackId stack = tracker.stack();
    Graphs::of(runtime).instantiated(address_of(*executable), nodes_of(runtime, graph), stack);
  });
}

template <class... Results>
Status update(const Route& call, CUgraphExec executable, CUgraph graph, Results... results) {
  Tracker tracker(call);
  return tracker.on_success(call(executable, graph, results...), [&](Table&) {
    Graphs::of(tracker.runtime()).updated(address_of(executable), nodes_of(tracker.runtime(), graph));
  });
}

// Forgets first: once the driver has destroyed it, another thread may be given the same handle.
template <class... Rest>
Status stop_judging(const Route& call, CUgraphExec executable, Rest... rest) {
  const Tracker tracker(call);
  if (tracker)
    shielded(tracker.runtime(), [&] { Graphs::of(tracker.runtime()).forget(address_of(executable)); });
  return call(executable, rest...);
}

}  // namespace

CUDA_ENTRY(cuGraphAddMemcpyNode, add_node<CUDA_MEMCPY3D>);
CUDA_ENTRY(cuGraphAddMemsetNode, add_node<CUDA_MEMSET_NODE_PARAMS>);
CUDA_ENTRY(cuGraphAddMemAllocNode, add_allocation_node);
CUDA_NEWER_ENTRY(cuGraphAddNode, add_any_v1);
CUDA_NEWER_ENTRY(cuGraphAddNode_v2, add_any_v2);
CUDA_ENTRY(cuGraphMemcpyNodeSetParams, set_node<const CUDA_MEMCPY3D>);
CUDA_ENTRY(cuGraphMemsetNodeSetParams, set_node<const CUDA_MEMSET_NODE_PARAMS>);
CUDA_NEWER_ENTRY(cuGraphNodeSetParams, set_node<NodeParameters>);
CUDA_ENTRY(cuGraphInstantiate, instantiate<CUgraphNode*, char*, size_t>);
CUDA_ENTRY(cuGraphInstantiate_v2, instantiate<CUgraphNode*, char*, size_t>);
CUDA_ENTRY(cuGraphInstantiateWithFlags, instantiate<unsigned long long>);
CUDA_ENTRIES(cuGraphInstantiateWithParams, _ptsz, instantiate<CUDA_GRAPH_INSTANTIATE_PARAMS*>);
CUDA_ENTRY(cuGraphExecMemcpyNodeSetParams, set_executable_node<const CUDA_MEMCPY3D, CUcontext>);
CUDA_ENTRY(cuGraphExecMemsetNodeSetParams, set_executable_node<const CUDA_MEMSET_NODE_PARAMS, CUcontext>);
CUDA_NEWER_ENTRY(cuGraphExecNodeSetParams, set_executable_node<NodeParameters>);
CUDA_ENTRY(cuGraphExecUpdate, update<CUgraphNode*, CUgraphExecUpdateResult*>);
CUDA_ENTRY(cuGraphExecUpdate_v2, update<CUgraphExecUpdateResultInfo*>);
CUDA_ENTRY(cuGraphExecChildGraphNodeSetParams, stop_judging<CUgraphNode, CUgraph>);
CUDA_ENTRY(cuGraphNodeSetEnabled, stop_judging<CUgraphNode, unsigned>);
CUDA_ENTRY(cuGraphExecDestroy, stop_judging<>);
CUDA_ENTRIES(cuGraphLaunch, _ptsz, launch_graph<CUgraphExec, CUstream>);

}  // namespace memguard::cuda
