// The entry points that build, change and launch graphs.
#include "interpose/calls/graph_calls.h"

#include "analysis/core/text/text.h"
#include "interpose/calls/copy_calls.h"
#include "interpose/calls/tracker.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/graph_nodes.h"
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
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    CUevent event;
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
// never run, and are left out. What the driver does not tell of is given as a child graph, which may do
// anything.
void each_node(const Driver& driver, CUgraph graph,
               FunctionRef<void(CUgraph, CUgraphNodeType, const Use&)> visit) {
  size_t count = 0;
  const bool is_counted = driver.cuGraphGetNodes(graph, nullptr, &count) == CUDA_SUCCESS;
  std::vector<CUgraphNode> nodes(count);
  if (!is_counted || (count != 0 && driver.cuGraphGetNodes(graph, nodes.data(), &count) != CUDA_SUCCESS))
    return visit(graph, CU_GRAPH_NODE_TYPE_GRAPH, {});
  for (size_t i = 0; i < count; ++i) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_GRAPH;
    CUDA_MEMCPY3D copy{};
    CUDA_MEMSET_NODE_PARAMS fill{};
    CUgraph child = nullptr;
    driver.cuGraphNodeGetType(nodes[i], &type);
    Use node{.number = i, .node = address_of(nodes[i])};
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
        driver.cuGraphMemcpyNodeGetParams(nodes[i], &copy) == CUDA_SUCCESS)
      node.transfer = transfer_of(&copy);
    if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
        driver.cuGraphMemsetNodeGetParams(nodes[i], &fill) == CUDA_SUCCESS)
      node.transfer = transfer_of(&fill);
    if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
        driver.cuGraphChildGraphNodeGetGraph(nodes[i], &child) == CUDA_SUCCESS) {
      each_node(driver, child, visit);
    } else {
      visit(graph, type, node);
    }
  }
}

GraphContents contents_of(ThreadState& thread, CUgraph graph) {
  Cuda& cuda = Cuda::of(*thread.runtime);
  GraphContents contents;
  std::unordered_map<Handle, size_t> numbers;
  std::string shape;
  each_node(cuda.driver, graph, [&](CUgraph, CUgraphNodeType type, const Use& node) {
    if (thread.deep) {
      numbers[node.node] = node.number + 1;
      append(shape, ';', static_cast<int>(type));
      for (const Handle earlier : cuda.actions->dependencies_of(node.node))
        append(shape, ' ', numbers[earlier]);
    }
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET) {
      contents.transfers.push_back(node);
    } else if (thread.follows_work) {
      read_other_node(thread, static_cast<CUgraphNode>(pointer_to(node.node)), type, node.number, contents);
    }
  });
  contents.shape = std::hash<std::string>()(shape);
  return contents;
}

void patch_kernels(const Tracker& tracker, CUgraph graph) {
  Inspector* inspector = tracker && graph != nullptr ? Inspector::of(tracker.thread()) : nullptr;
  if (inspector == nullptr) return;
  shielded(tracker.runtime(), [&] {
    const Driver& driver = Cuda::of(tracker.runtime()).driver;
    each_node(driver, graph, [&](CUgraph, CUgraphNodeType type, const Use& node) {
      CUDA_KERNEL_NODE_PARAMS_v2 kernel{};
      if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
          driver.cuGraphKernelNodeGetParams_v2(static_cast<CUgraphNode>(pointer_to(node.node)), &kernel) ==
              CUDA_SUCCESS)
        inspector->patch_for_graph(tracker.thread(), kernel_of(tracker.thread(), function_of(kernel)),
                                   function_of(kernel));
    });
  });
}

template <class Parameters>
void update_kernel_node(const Tracker& tracker, CUgraphExec executable, CUgraphNode node,
                        const Parameters& parameters) {
  if (tracker.thread().follows_work)
    Graphs::of(tracker.runtime())
        .node_updated(address_of(executable), kernel_node(tracker.thread(), node, parameters));
}

template <class Parameters>
Status set_executable_kernel(const Route& call, CUgraphExec executable, CUgraphNode node,
                             const Parameters* parameters) {
  Tracker tracker(call);
  return tracker.on_success(call(executable, node, parameters),
                            [&](Table&) { update_kernel_node(tracker, executable, node, *parameters); });
}

Status set_executable_event(const Route& call, CUgraphExec executable, CUgraphNode node, CUevent event) {
  Tracker tracker(call);
  return tracker.on_success(call(executable, node, event), [&](Table&) {
    Graphs::of(tracker.runtime()).event_updated(address_of(executable), address_of(node), address_of(event));
  });
}

// The node becomes the last piece, and depends on the others.
Status split_fill(Cuda& cuda, CUgraph graph, Handle node, const RepairJob& job) {
  Actions& actions = *cuda.actions;
  const auto parameters_of = [](const Transfer& fill) {
    return CUDA_MEMSET_NODE_PARAMS{fill.destination.base,
                                   fill.destination.pitch,
                                   fill.fill.value,
                                   fill.fill.element,
                                   fill.extent.width / fill.fill.element,
                                   fill.extent.height};
  };
  std::vector<CUgraphNode> after;
  for (const Handle earlier : actions.dependencies_of(node))
    after.push_back(static_cast<CUgraphNode>(pointer_to(earlier)));
  const auto last = static_cast<CUgraphNode>(pointer_to(node));
  const auto context = static_cast<CUcontext>(pointer_to(actions.context_for(job.places.destination)));
  const std::vector<Step>& steps = job.plan.steps;
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    const CUDA_MEMSET_NODE_PARAMS piece = parameters_of(steps[i].transfer);
    CUgraphNode added = nullptr;
    Status status =
        cuda.driver.cuGraphAddMemsetNode(&added, graph, after.data(), after.size(), &piece, context);
    if (status == 0) status = cuda.driver.cuGraphAddDependencies(graph, &added, &last, 1);
    if (status != 0) return status;
  }
  const CUDA_MEMSET_NODE_PARAMS piece = parameters_of(steps.back().transfer);
  return cuda.driver.cuGraphMemsetNodeSetParams(last, &piece);
}

// The driver checks a captured fill only when it takes the whole graph, and so does memguard: until then the
// program may still map what is missing.
enum class Fills : uint8_t { sound, repaired, faulty };
Fills judge_fills(const Tracker& tracker, const Route& call, CUgraph graph) {
  Fills found = Fills::sound;
  if (!tracker || graph == nullptr) return found;
  shielded(tracker.runtime(), [&] {
    Cuda& cuda = Cuda::of(tracker.runtime());
    each_node(cuda.driver, graph, [&](CUgraph holder, CUgraphNodeType, const Use& node) {
      if (!node.transfer.is_fill()) return;
      const std::optional<Result> result =
          Graphs::of(tracker.runtime())
              .judge_fill(tracker.thread(), call, node.transfer,
                          [&](const RepairJob& job) { return split_fill(cuda, holder, node.node, job); });
      if (result) found = std::max(found, result->status == 0 ? Fills::repaired : Fills::faulty);
    });
  });
  return found;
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
          if (parameters->type == CU_GRAPH_NODE_TYPE_KERNEL)
            return update_kernel_node(tracker, executable, node, parameters->kernel);
          if (parameters->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ||
              parameters->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
            return Graphs::of(tracker.runtime())
                .event_updated(address_of(executable), address_of(node), address_of(parameters->event));
        }
        Graphs::of(tracker.runtime()).node_updated(address_of(executable), address_of(node), transfer);
      });
}

template <class... Rest>
Status instantiate(const Route& call, CUgraphExec* executable, CUgraph graph, Rest... rest) {
  Tracker tracker(call);
  patch_kernels(tracker, graph);
  Status status = call(executable, graph, rest...);
  const Fills fills = status == CUDA_ERROR_INVALID_VALUE ? judge_fills(tracker, call, graph) : Fills::sound;
  if (fills == Fills::repaired) status = call(executable, graph, rest...);
  if (tracker && status == CUDA_ERROR_INVALID_VALUE && graph != nullptr && fills != Fills::faulty) {
    shielded(tracker.runtime(), [&] {
      explain_instantiation(tracker.thread(), call, status, contents_of(tracker.thread(), graph).transfers);
    });
  }
  return tracker.on_success(status, [&](Table&) {
    Runtime& runtime = tracker.runtime();
    const StackId stack = tracker.stack();
    GraphContents contents = contents_of(tracker.thread(), graph);
    // An upload would take that memory, before its time and for another stream.
    if (Inspector* inspector = contents.allocates ? nullptr : Inspector::of(tracker.thread())) {
      inspector->number(tracker.thread(), contents.kernels, [&](Handle stream) {
        Cuda::of(runtime).driver.cuGraphUpload(*executable, static_cast<CUstream>(pointer_to(stream)));
      });
    }
    Graphs::of(runtime).instantiated(address_of(*executable), std::move(contents), stack);
  });
}

template <class... Results>
Status update(const Route& call, CUgraphExec executable, CUgraph graph, Results... results) {
  Tracker tracker(call);
  patch_kernels(tracker, graph);
  Status status = call(executable, graph, results...);
  if (status != 0 && judge_fills(tracker, call, graph) == Fills::repaired)
    status = call(executable, graph, results...);
  return tracker.on_success(status, [&](Table&) {
    Graphs::of(tracker.runtime()).updated(address_of(executable), contents_of(tracker.thread(), graph));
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
CUDA_NEWER_ENTRY(cuGraphExecKernelNodeSetParams, set_executable_kernel<CUDA_KERNEL_NODE_PARAMS_v1>);
CUDA_NEWER_ENTRY(cuGraphExecKernelNodeSetParams_v2, set_executable_kernel<CUDA_KERNEL_NODE_PARAMS_v2>);
CUDA_NEWER_ENTRY(cuGraphExecNodeSetParams, set_executable_node<NodeParameters>);
CUDA_ENTRY(cuGraphExecEventRecordNodeSetEvent, set_executable_event);
CUDA_ENTRY(cuGraphExecEventWaitNodeSetEvent, set_executable_event);
CUDA_ENTRY(cuGraphExecUpdate, update<CUgraphNode*, CUgraphExecUpdateResult*>);
CUDA_ENTRY(cuGraphExecUpdate_v2, update<CUgraphExecUpdateResultInfo*>);
CUDA_ENTRY(cuGraphExecChildGraphNodeSetParams, stop_judging<CUgraphNode, CUgraph>);
CUDA_ENTRY(cuGraphNodeSetEnabled, stop_judging<CUgraphNode, unsigned>);
CUDA_ENTRY(cuGraphExecDestroy, stop_judging<>);
CUDA_ENTRIES(cuGraphLaunch, _ptsz, launch_graph<CUgraphExec, CUstream>);

}  // namespace memguard::cuda
