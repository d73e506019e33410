// Stands in for one of NVIDIA's libraries, which memguard knows by their files' names.
#include <cuda.h>

#include <cstring>

// With `rewrites`, it stores the same bytes again under its own upload, as cuSOLVER reuses its workspace.
extern "C" int upload_workspace(CUdeviceptr device, void* host, size_t size, CUstream stream, bool rewrites) {
  const CUresult result = cuMemcpyHtoDAsync(device, host, size, stream);
  if (rewrites) std::memset(host, 1, size);
  return result == CUDA_SUCCESS ? 0 : 1;
}
