// The CUDA driver as the front end sees it: its declarations, and the functions that memguard calls by
// itself.
#pragma once

// This makes cuda.h declare every ABI variant under its own name, and keep no macro that renames one to
// another.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "interpose/attach/entry_point.h"

namespace memguard::cuda {

extern Library g_library;

// A row of the entry table. The compiler checks the handler against the header's declaration.
#define CUDA_ENTRY(symbol, ...)                                                                  \
  static_assert(::memguard::Hook<__VA_ARGS__>::fits(static_cast<decltype(&::symbol)>(nullptr))); \
  MEMGUARD_ENTRY(::memguard::cuda::g_library, symbol, __VA_ARGS__)
// The same with its twin for the per-thread default stream.
#define CUDA_ENTRIES(symbol, suffix, ...) \
  CUDA_ENTRY(symbol, __VA_ARGS__);        \
  CUDA_ENTRY(symbol##suffix, __VA_ARGS__)
// For entry points that CUDA 12.0's header lacks.
#define CUDA_NEWER_ENTRY(symbol, ...) MEMGUARD_ENTRY(::memguard::cuda::g_library, symbol, __VA_ARGS__)
#define CUDA_NEWER_ENTRIES(symbol, suffix, ...) \
  CUDA_NEWER_ENTRY(symbol, __VA_ARGS__);        \
  CUDA_NEWER_ENTRY(symbol##suffix, __VA_ARGS__)

template <class Signature>
class Function;

// One that the driver lacks answers CUDA_ERROR_NOT_SUPPORTED.
template <class... Args>
class Function<CUresult(Args...)> {
 public:
  explicit Function(const char* symbol)
      : function_(g_library.find(symbol)),
        late_symbol_(g_library.handle.load() == nullptr ? symbol : nullptr) {}
  CUresult operator()(Args... args) const {
    void* function = function_.load(std::memory_order_acquire);
    if (function == nullptr && late_symbol_ != nullptr) function_ = function = g_library.find(late_symbol_);
    return function != nullptr ? reinterpret_cast<CUresult (*)(Args...)>(function)(args...)
                               : CUDA_ERROR_NOT_SUPPORTED;
  }

 private:
  mutable std::atomic<void*> function_;
  const char* late_symbol_;  // set if a call came before the driver was loaded, as through a plugin's stub
};

// Every member has the ABI of the symbol that it is named after, in drivers 12 and 13 alike.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
struct Driver {
#define CALLS(symbol) \
  Function<decltype(::symbol)> symbol { #symbol }
  CALLS(cuGetErrorName);
  CALLS(cuDeviceGetCount);
  CALLS(cuDeviceGetUuid_v2);
  CALLS(cuMemGetInfo_v2);
  CALLS(cuDevicePrimaryCtxGetState);
  CALLS(cuDevicePrimaryCtxRetain);
  CALLS(cuDevicePrimaryCtxRelease_v2);
  CALLS(cuCtxGetCurrent);
  CALLS(cuCtxGetDevice);
  CALLS(cuCtxGetFlags);
  CALLS(cuCtxPushCurrent_v2);
  CALLS(cuCtxPopCurrent_v2);
  CALLS(cuCtxSynchronize);
  CALLS(cuPointerGetAttributes);
  CALLS(cuMemGetAddressRange_v2);
  CALLS(cuMemGetAccess);
  CALLS(cuMemGetAllocationGranularity);
  CALLS(cuMemGetAllocationPropertiesFromHandle);
  CALLS(cuArray3DGetDescriptor_v2);
  CALLS(cuMemAlloc_v2);
  CALLS(cuMemHostAlloc);
  CALLS(cuMemFree_v2);
  CALLS(cuMemFreeHost);
  CALLS(cuMemHostRegister_v2);
  CALLS(cuMemHostGetDevicePointer_v2);
  CALLS(cuStreamWriteValue32_v2);
  CALLS(cuMemcpyHtoD_v2);
  CALLS(cuMemcpyDtoH_v2);

  CALLS(cuStreamCreate);
  CALLS(cuStreamDestroy_v2);
  CALLS(cuStreamGetCtx);
  CALLS(cuStreamGetId);
  CALLS(cuLaunchHostFunc);
  CALLS(cuStreamIsCapturing);
  CALLS(cuStreamGetCaptureInfo_v2);
  CALLS(cuThreadExchangeStreamCaptureMode);
  CALLS(cuStreamWaitEvent);
  CALLS(cuStreamSynchronize);
  CALLS(cuStreamQuery);
  CALLS(cuEventCreate);
  CALLS(cuEventDestroy_v2);
  CALLS(cuEventRecord);
  CALLS(cuEventQuery);
  CALLS(cuUserObjectCreate);
  CALLS(cuGraphRetainUserObject);
  CALLS(cuGraphUpload);
  CALLS(cuGraphGetNodes);
  CALLS(cuGraphNodeGetType);
  CALLS(cuGraphMemcpyNodeGetParams);
  CALLS(cuGraphMemsetNodeGetParams);
  CALLS(cuGraphChildGraphNodeGetGraph);
  CALLS(cuGraphAddDependencies);
  CALLS(cuGraphAddMemsetNode);
  CALLS(cuGraphMemsetNodeSetParams);
  Function<CUresult(CUcontext*, void*)> cuCtxFromGreenCtx{"cuCtxFromGreenCtx"};
  CALLS(cuModuleLoadData);
  CALLS(cuModuleGetFunction);
  CALLS(cuLaunchKernel);
  CALLS(cuFuncGetModule);
  CALLS(cuKernelGetFunction);
  CALLS(cuGraphKernelNodeGetParams_v2);
  CALLS(cuGraphKernelNodeGetAttribute);
  CALLS(cuGraphEventRecordNodeGetEvent);
  CALLS(cuGraphEventWaitNodeGetEvent);
  CALLS(cuGraphNodeGetDependencies);
  // CUDA 12.0's header lacks these.
  Function<CUresult(const char**, void*)> cuFuncGetName{"cuFuncGetName"};
  Function<CUresult(const char**, void*)> cuKernelGetName{"cuKernelGetName"};
  Function<CUresult(void*, size_t, size_t*, size_t*)> cuFuncGetParamInfo{"cuFuncGetParamInfo"};
  Function<CUresult(void*, size_t, size_t*, size_t*)> cuKernelGetParamInfo{"cuKernelGetParamInfo"};

  // The blocking form on the legacy stream, that on the thread's own, and the asynchronous form.
  template <class Blocking, class Async>
  struct Forms {
    Forms(const char* legacy_name, const char* per_thread_name, const char* async_name)
        : legacy(legacy_name), per_thread(per_thread_name), async(async_name) {}
    Function<Blocking> legacy;
    Function<Blocking> per_thread;
    Function<Async> async;
  };
#define FORMS(blocking, async) \
  Forms<decltype(::blocking), decltype(::async)> blocking { #blocking, #blocking "_ptds", #async }
  FORMS(cuMemcpy, cuMemcpyAsync);
  FORMS(cuMemcpyPeer, cuMemcpyPeerAsync);
  FORMS(cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2);
  FORMS(cuMemcpy3D_v2, cuMemcpy3DAsync_v2);
  FORMS(cuMemcpy3DPeer, cuMemcpy3DPeerAsync);
  FORMS(cuMemsetD2D8_v2, cuMemsetD2D8Async);
  FORMS(cuMemsetD2D16_v2, cuMemsetD2D16Async);
  FORMS(cuMemsetD2D32_v2, cuMemsetD2D32Async);
#undef FORMS
#undef CALLS

  // Compiles PTX of memguard's own in the current context. Null if that fails.
  CUfunction load_kernel(const char* source, const char* name) const {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    const bool loaded = cuModuleLoadData(&module, source) == CUDA_SUCCESS &&
                        cuModuleGetFunction(&function, module, name) == CUDA_SUCCESS;
    return loaded ? function : nullptr;
  }
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace memguard::cuda
