// Reads the nodes of a graph that are no copy or fill.
#pragma once

#include "interpose/calls/graph_calls.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/kernel_facts.h"
#include "interpose/races/ordering.h"

namespace memguard::cuda {

// The first form of the parameters has no CUkernel.
template <class Parameters>
KernelNode kernel_node(ThreadState& thread, CUgraphNode node, const Parameters& parameters) {
  Cuda& cuda = Cuda::of(*thread.runtime);
  Handle handle = address_of(parameters.func);
  if constexpr (requires { parameters.kern; }) handle = handle != 0 ? handle : address_of(parameters.kern);
  const auto describe = [&] { return describe_kernel(cuda.driver, handle); };
  KernelNode found{
      .node = address_of(node),
      .kernel = &Ordering::of(*thread.runtime, cuda.backend).kernels.find(thread, handle, false, describe)};
  found.kernel->read(
      {parameters.kernelParams, packed_in(parameters.extra), parameters.gridDimX, parameters.gridDimY},
      found.arguments);
  return found;
}

// Adds what the node is given, or what it does to the order of streams.
void read_other_node(ThreadState& thread, CUgraphNode node, CUgraphNodeType type, size_t number,
                     GraphContents& found);

}  // namespace memguard::cuda
