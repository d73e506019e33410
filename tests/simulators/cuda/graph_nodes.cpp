// Adding, reading and changing nodes. Each kind has one function that turns its arguments into Work, and the
// add, set and set-in-executable calls are all made from that.
#include <cstring>

#include "tests/simulators/cuda/graph.h"
#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/module.h"
#include "tests/simulators/cuda/transfer.h"

namespace memguard::sim {
namespace {

Work checked(Work work, CUcontext context = nullptr) {
  check_node(work, context_or_current(context));
  return work;
}

Work empty_node() { return Work(CU_GRAPH_NODE_TYPE_EMPTY); }

Work copy_node(const CUDA_MEMCPY3D* copy, CUcontext context) { return checked(copy_work(at(copy)), context); }

Work fill_node(const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context) {
  return checked(fill_work(at(fill)), context);
}

Work host_node(const CUDA_HOST_NODE_PARAMS* host) {
  Work work(CU_GRAPH_NODE_TYPE_HOST);
  work.params.host = {at(host).fn, host->userData};
  return checked(work);
}

// Each version of the kernel parameters begins with the one before.
template <class Params>
Work kernel_node(const Params* kernel) {
  CUDA_KERNEL_NODE_PARAMS_v3 params{};
  std::memcpy(&params, &at(kernel), sizeof(Params));
  // Unlike a launch, a node takes no CUkernel for a CUfunction.
  require(!is_library_kernel(params.func), CUDA_ERROR_INVALID_HANDLE);
  return kernel_work(params, context_or_current(params.func == nullptr ? params.ctx : nullptr));
}

Work child_node(CUgraph child) {
  Work work(CU_GRAPH_NODE_TYPE_GRAPH);
  work.child = clone(graph_of(child));
  for (const auto& node : work.child->nodes) require(!node->work.block, CUDA_ERROR_NOT_SUPPORTED);
  return work;
}

// Record and wait nodes have the same parameters.
template <CUgraphNodeType kType>
Work event_node(CUevent event) {
  Work work(kType);
  work.params.eventRecord.event = event;
  return checked(work);
}

template <class Params>
Work memory_operations_node(const Params* params) {
  require(at(params).paramArray != nullptr);
  Work work(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
  work.memory_operations.assign(params->paramArray, params->paramArray + params->count);
  return checked(work, params->ctx);
}

template <class Params>
Work allocation_node(Params* params) {
  Work work = allocation_work(at(params).poolProps.location.id, params->bytesize);
  params->dptr = work.params.alloc.dptr;
  return work;
}

Work any_node(CUgraphNodeParams* params) {
  switch (at(params).type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return empty_node();
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copy_node(&params->memcpy.copyParams, params->memcpy.copyCtx);
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_node(&params->kernel);
    case CU_GRAPH_NODE_TYPE_MEMSET:
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT: {
      Work work(params->type);
      work.params = *params;
      return checked(work, params->type == CU_GRAPH_NODE_TYPE_MEMSET ? params->memset.ctx : nullptr);
    }
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return child_node(params->graph.graph);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return memory_operations_node(&params->memOp);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_node(&params->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_work(params->free.dptr);
    default:
      fail(CUDA_ERROR_NOT_SUPPORTED);
  }
}

void replace(Node& node, Work work) {
  require(work.params.type == node.work.params.type && !work.block);
  node.work = std::move(work);
}

template <auto kDescribe>
struct NodeCalls;

template <class... Args, Work (*kDescribe)(Args...)>
struct NodeCalls<kDescribe> {
  static void add(CUgraphNode* out, CUgraph handle, const CUgraphNode* after, size_t count, Args... args) {
    Graph& graph = graph_of(handle);
    require(out != nullptr);
    std::vector<CUgraphNode> dependencies = nodes_of(graph, after, count);
    *out = add_node(graph, kDescribe(args...), std::move(dependencies));
  }
  static void set(CUgraphNode node, Args... args) { replace(node_of(node), kDescribe(args...)); }
  static void set_in_exec(CUgraphExec exec, CUgraphNode node, Args... args) {
    replace(node_in_exec(exec, node), kDescribe(args...));
  }
};

using AnyNode = NodeCalls<any_node>;
using ChildNode = NodeCalls<child_node>;
using CopyNode = NodeCalls<copy_node>;
using FillNode = NodeCalls<fill_node>;
using HostNode = NodeCalls<host_node>;
using KernelNodeV1 = NodeCalls<kernel_node<CUDA_KERNEL_NODE_PARAMS_v1>>;
using KernelNodeV2 = NodeCalls<kernel_node<CUDA_KERNEL_NODE_PARAMS_v2>>;
using MemOpNode = NodeCalls<memory_operations_node<CUDA_BATCH_MEM_OP_NODE_PARAMS>>;
using RecordNode = NodeCalls<event_node<CU_GRAPH_NODE_TYPE_EVENT_RECORD>>;
using WaitNode = NodeCalls<event_node<CU_GRAPH_NODE_TYPE_WAIT_EVENT>>;

void add_any_v2(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, const void*, size_t count,
                CUgraphNodeParams* params) {
  AnyNode::add(out, graph, after, count, params);
}

void set_copy(CUgraphNode node, const CUDA_MEMCPY3D* copy) { CopyNode::set(node, copy, nullptr); }
void set_fill(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill) { FillNode::set(node, fill, nullptr); }

const Work& work_of(CUgraphNode node, CUgraphNodeType type) {
  const Work& work = node_of(node).work;
  require(work.params.type == type);
  return work;
}

/// For the kinds whose own parameter type is a prefix of their member of CUgraphNodeParams.
template <CUgraphNodeType kType, class Params>
void get_prefix(CUgraphNode node, Params* out) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an event node's parameter is a pointer
  std::memcpy(&at(out), work_of(node, kType).params.reserved1, sizeof(Params));
}

constexpr auto& kGetFill = get_prefix<CU_GRAPH_NODE_TYPE_MEMSET, CUDA_MEMSET_NODE_PARAMS>;
constexpr auto& kGetHost = get_prefix<CU_GRAPH_NODE_TYPE_HOST, CUDA_HOST_NODE_PARAMS>;
constexpr auto& kGetKernelV1 = get_prefix<CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v1>;
constexpr auto& kGetKernelV2 = get_prefix<CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v2>;
constexpr auto& kGetRecord = get_prefix<CU_GRAPH_NODE_TYPE_EVENT_RECORD, CUevent>;
constexpr auto& kGetWait = get_prefix<CU_GRAPH_NODE_TYPE_WAIT_EVENT, CUevent>;
constexpr auto& kGetAllocation = get_prefix<CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_MEM_ALLOC_NODE_PARAMS>;
constexpr auto& kGetFree = get_prefix<CU_GRAPH_NODE_TYPE_MEM_FREE, CUdeviceptr>;

void get_copy(CUgraphNode node, CUDA_MEMCPY3D* out) {
  at(out) = work_of(node, CU_GRAPH_NODE_TYPE_MEMCPY).params.memcpy.copyParams;
}

void get_child(CUgraphNode node, CUgraph* out) {
  at(out) = Graphs::of(*work_of(node, CU_GRAPH_NODE_TYPE_GRAPH).child);
}

}  // namespace

ENTRY(cuGraphAddNode, , 12020, AnyNode::add);
ENTRY(cuGraphAddNode, _v2, 12030, add_any_v2);
ENTRY(cuGraphNodeSetParams, , 12020, AnyNode::set);
ENTRY(cuGraphExecNodeSetParams, , 12020, AnyNode::set_in_exec);
ENTRY(cuGraphAddEmptyNode, , 10000, NodeCalls<empty_node>::add);
ENTRY(cuGraphAddMemcpyNode, , 10000, CopyNode::add);
ENTRY(cuGraphMemcpyNodeGetParams, , 10000, get_copy);
ENTRY(cuGraphMemcpyNodeSetParams, , 10000, set_copy);
ENTRY(cuGraphExecMemcpyNodeSetParams, , 10020, CopyNode::set_in_exec);
ENTRY(cuGraphAddMemsetNode, , 10000, FillNode::add);
ENTRY(cuGraphMemsetNodeGetParams, , 10000, kGetFill);
ENTRY(cuGraphMemsetNodeSetParams, , 10000, set_fill);
ENTRY(cuGraphExecMemsetNodeSetParams, , 10020, FillNode::set_in_exec);
ENTRY(cuGraphAddHostNode, , 10000, HostNode::add);
ENTRY(cuGraphHostNodeGetParams, , 10000, kGetHost);
ENTRY(cuGraphHostNodeSetParams, , 10000, HostNode::set);
ENTRY(cuGraphExecHostNodeSetParams, , 10020, HostNode::set_in_exec);
ENTRY(cuGraphAddKernelNode, , 10000, KernelNodeV1::add);
ENTRY(cuGraphAddKernelNode, _v2, 12000, KernelNodeV2::add);
ENTRY(cuGraphKernelNodeGetParams, , 10000, kGetKernelV1);
ENTRY(cuGraphKernelNodeGetParams, _v2, 12000, kGetKernelV2);
ENTRY(cuGraphKernelNodeSetParams, , 10000, KernelNodeV1::set);
ENTRY(cuGraphKernelNodeSetParams, _v2, 12000, KernelNodeV2::set);
ENTRY(cuGraphExecKernelNodeSetParams, , 10010, KernelNodeV1::set_in_exec);
ENTRY(cuGraphExecKernelNodeSetParams, _v2, 12000, KernelNodeV2::set_in_exec);
ENTRY(cuGraphAddChildGraphNode, , 10000, ChildNode::add);
ENTRY(cuGraphChildGraphNodeGetGraph, , 10000, get_child);
ENTRY(cuGraphExecChildGraphNodeSetParams, , 11010, ChildNode::set_in_exec);
ENTRY(cuGraphAddEventRecordNode, , 11010, RecordNode::add);
ENTRY(cuGraphEventRecordNodeGetEvent, , 11010, kGetRecord);
ENTRY(cuGraphEventRecordNodeSetEvent, , 11010, RecordNode::set);
ENTRY(cuGraphExecEventRecordNodeSetEvent, , 11010, RecordNode::set_in_exec);
ENTRY(cuGraphAddEventWaitNode, , 11010, WaitNode::add);
ENTRY(cuGraphEventWaitNodeGetEvent, , 11010, kGetWait);
ENTRY(cuGraphEventWaitNodeSetEvent, , 11010, WaitNode::set);
ENTRY(cuGraphExecEventWaitNodeSetEvent, , 11010, WaitNode::set_in_exec);
ENTRY(cuGraphAddBatchMemOpNode, , 11070, MemOpNode::add);
ENTRY(cuGraphBatchMemOpNodeSetParams, , 11070, MemOpNode::set);
ENTRY(cuGraphExecBatchMemOpNodeSetParams, , 11070, MemOpNode::set_in_exec);
ENTRY(cuGraphAddMemAllocNode, , 11040, NodeCalls<allocation_node<CUDA_MEM_ALLOC_NODE_PARAMS>>::add);
ENTRY(cuGraphMemAllocNodeGetParams, , 11040, kGetAllocation);
ENTRY(cuGraphAddMemFreeNode, , 11040, NodeCalls<free_work>::add);
ENTRY(cuGraphMemFreeNodeGetParams, , 11040, kGetFree);

}  // namespace memguard::sim
