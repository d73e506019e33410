// Reads the nodes of a graph that are no copy or fill.
#pragma once

#include "interpose/calls/graph_calls.h"
#include "interpose/deep/inspector.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/kernel_facts.h"
#include "interpose/races/ordering.h"

namespace memguard::cuda {

// The first form of the parameters has no CUkernel.
template <class Parameters>
Handle function_of(const Parameters& parameters) {
  if constexpr (requires { parameters.kern; }) {
    if (parameters.func == nullptr) return address_of(parameters.kern);
  }
  return address_of(parameters.func);
}

const Kernel& kernel_of(ThreadState& thread, Handle function);

template <class Parameters>
KernelNode kernel_node(ThreadState& thread, CUgraphNode node, const Parameters& parameters) {
  const Handle function = function_of(parameters);
  KernelNode found{.node = address_of(node), .kernel = &kernel_of(thread, function), .function = function};
  const LaunchValues values{parameters.kernelParams, packed_in(parameters.extra), parameters.gridDimX,
                            parameters.gridDimY};
  found.kernel->read(values, found.arguments);
  if (Inspector* inspector = Inspector::of(thread)) inspector->describe(found, values);
  return found;
}

// Adds what the node is given, or what it does to the order of streams.
void read_other_node(ThreadState& thread, CUgraphNode node, CUgraphNodeType type, size_t number,
                     GraphContents& found);

}  // namespace memguard::cuda
