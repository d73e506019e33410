#include "interpose/frontends/cuda/graph_nodes.h"

namespace memguard::cuda {

const Kernel& kernel_of(ThreadState& thread, Handle function) {
  Cuda& cuda = Cuda::of(*thread.runtime);
  const auto describe = [&] { return describe_kernel(cuda.driver, function); };
  return Ordering::of(*thread.runtime, cuda.backend).kernels.find(thread, function, false, describe);
}

void read_other_node(ThreadState& thread, CUgraphNode node, CUgraphNodeType type, size_t number,
                     GraphContents& found) {
  constexpr int kDeviceUpdatable = 13;  // since CUDA 12.4
  Cuda& cuda = Cuda::of(*thread.runtime);
  const Driver& driver = cuda.driver;
  CUDA_KERNEL_NODE_PARAMS_v2 kernel{};
  CUlaunchAttributeValue updatable{};
  CUevent event = nullptr;
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      if (driver.cuGraphKernelNodeGetParams_v2(node, &kernel) != CUDA_SUCCESS) break;
      found.kernels.push_back(kernel_node(thread, node, kernel));
      found.kernels.back().number = number;
      // Another kernel may give it new arguments.
      driver.cuGraphKernelNodeGetAttribute(node, static_cast<CUlaunchAttributeID>(kDeviceUpdatable),
                                           &updatable);
      if (updatable.pad[0] != 0) found.kernels.back().arguments.clear();
      found.opaque = found.opaque || updatable.pad[0] != 0;
      return;
    case CU_GRAPH_NODE_TYPE_HOST:
      found.runs_on_host = true;
      return;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      driver.cuGraphEventRecordNodeGetEvent(node, &event);
      return found.events.push_back({address_of(node), address_of(event), true});
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      driver.cuGraphEventWaitNodeGetEvent(node, &event);
      return found.events.push_back({address_of(node), address_of(event), false});
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
      found.signals = true;
      return;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      found.allocates = true;
      return;
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return;
    default:
      break;
  }
  found.waits_unseen = true;
  found.signals = true;
}

}  // namespace memguard::cuda
