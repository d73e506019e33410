#include "interpose/frontends/cuda/graph_nodes.h"

namespace memguard::cuda {

void read_other_node(ThreadState& thread, CUgraphNode node, CUgraphNodeType type, size_t number,
                     GraphContents& found) {
  constexpr int kDeviceUpdatable = 13;  // since CUDA 12.4
  Cuda& cuda = Cuda::of(*thread.runtime);
  const Driver& driver = cuda.driver;
  Ordering& ordering = Ordering::of(*thread.runtime, cuda.backend);
  CUDA_KERNEL_NODE_PARAMS_v2 kernel{};
  CUlaunchAttributeValue updatable{};
  CUevent event = nullptr;
  size_t before = 0;
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      if (driver.cuGraphKernelNodeGetParams_v2(node, &kernel) != CUDA_SUCCESS) return;
      found.kernels.push_back(kernel_node(thread, node, kernel));
      found.kernels.back().number = number;
      // Another kernel may give it new arguments.
      driver.cuGraphKernelNodeGetAttribute(node, static_cast<CUlaunchAttributeID>(kDeviceUpdatable),
                                           &updatable);
      if (updatable.pad[0] != 0) found.kernels.back().words.clear();
      return;
    case CU_GRAPH_NODE_TYPE_HOST:
      ordering.uploads.lose_functions();
      found.signals_before = true;
      found.signals_after = found.signals_after ||
                            driver.cuGraphNodeGetDependencies(node, nullptr, &before) != CUDA_SUCCESS ||
                            before != 0;
      return;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      if (driver.cuGraphEventRecordNodeGetEvent(node, &event) == CUDA_SUCCESS)
        ordering.schedule.lose_event(address_of(event));
      return;
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
      found.signals_after = true;
      return;
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return;
    default:
      found.waits_unseen = true;
      found.signals_after = true;
  }
}

}  // namespace memguard::cuda
