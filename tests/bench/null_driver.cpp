// The calls that the benchmarks make, each answered at once.
#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>

namespace {

std::atomic<CUdeviceptr> g_next{0x600000000000};
thread_local CUdeviceptr t_last_freed = 0;
char g_object;

struct Node {
  CUDA_KERNEL_NODE_PARAMS parameters;
  std::array<CUdeviceptr, 2> pointers{};
  std::array<void*, 2> listed{};
};
std::deque<Node> g_nodes;

template <class Handle>
CUresult give(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&g_object);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context); }
CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 0;
  return CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream* stream, unsigned) {
  *stream = reinterpret_cast<CUstream>(g_next.fetch_add(512));
  return CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = reinterpret_cast<CUevent>(g_next.fetch_add(512));
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void* data) {
  function(data);
  return CUDA_SUCCESS;
}
CUresult cuMemHostRegister(void*, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* host, unsigned) {
  *pointer = reinterpret_cast<CUdeviceptr>(host);
  return CUDA_SUCCESS;
}
CUresult cuStreamWriteValue32(CUstream, CUdeviceptr address, cuuint32_t value, unsigned) {
  std::atomic_ref(*reinterpret_cast<cuuint32_t*>(address)).store(value, std::memory_order_release);
  return CUDA_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*) {
  return cuStreamIsCapturing(stream, status);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream, CUcontext* context) { return cuCtxGetCurrent(context); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) {
  return context != nullptr ? cuCtxGetCurrent(context) : CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule* module, const void*) { return give(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give(function); }
extern "C" CUresult cuFuncGetName(const char** name, CUfunction) {
  *name = "idle";
  return CUDA_SUCCESS;
}
extern "C" CUresult cuFuncGetParamInfo(CUfunction, size_t index, size_t* offset, size_t* size) {
  *offset = 8 * index;
  *size = 8;
  return index < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemcpyHtoD(CUdeviceptr, const void*, size_t) { return CUDA_SUCCESS; }
CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  *pointer = g_next.fetch_add((size + 511) / 512 * 512);
  return CUDA_SUCCESS;
}
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream) {
  t_last_freed = pointer;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream) {
  *pointer = t_last_freed != 0 ? t_last_freed : g_next.fetch_add(size);
  t_last_freed = 0;
  return CUDA_SUCCESS;
}

// There is one graph, and each node is a kernel of two pointers.
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph); }
CUresult cuGraphAddKernelNode(CUgraphNode* made, CUgraph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Node& node = g_nodes.emplace_back(Node{*parameters});
  for (size_t i = 0; i < node.pointers.size(); ++i)
    node.listed[i] = &(node.pointers[i] = *static_cast<CUdeviceptr*>(parameters->kernelParams[i]));
  node.parameters.kernelParams = node.listed.data();
  *made = reinterpret_cast<CUgraphNode>(&node);
  return CUDA_SUCCESS;
}
CUresult cuGraphGetNodes(CUgraph, CUgraphNode* nodes, size_t* count) {
  *count = g_nodes.size();
  for (size_t i = 0; nodes != nullptr && i < *count; ++i)
    nodes[i] = reinterpret_cast<CUgraphNode>(&g_nodes[i]);
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) {
  *type = CU_GRAPH_NODE_TYPE_KERNEL;
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  *parameters = reinterpret_cast<Node*>(node)->parameters;
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph, unsigned long long) {
  return give(executable);
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) {
  return CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream, void**, void**) {
  return CUDA_SUCCESS;
}
