// Entry points that are newer than the oldest header, with their types under names of our own.
#pragma once

#include <cuda.h>

namespace memguard::sim {

constexpr int kD3d12CommandList = 1;

struct CigStream {
  int type;
  void* command_list;
};

struct CigCaptureParams {
  CigStream* stream;
};

struct ContextParams {
  void* affinities;
  int affinity_count;
  void* graphics;
};

using RecaptureCallback = CUresult (*)(void* data, CUgraphNode node, const CUgraphNodeParams* original,
                                       const CUgraphNodeParams* recaptured, int status);

namespace newer {
CUresult cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned sync_mode);
CUresult cuStreamBeginCaptureToCig(CUstream stream, CigCaptureParams* params);
CUresult cuStreamEndCaptureToCig(CUstream stream);
CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       RecaptureCallback callback, void* data);
}  // namespace newer

}  // namespace memguard::sim
