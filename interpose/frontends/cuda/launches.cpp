// The entry points that launch kernels, and that unload them.
#include "interpose/calls/launch_calls.h"

#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/cuda/kernel_facts.h"

namespace memguard::cuda {
namespace {

struct CudaKernels {
  static KernelFacts describe(Runtime& runtime, Handle kernel, Handle) {
    return describe_kernel(Cuda::of(runtime).driver, kernel);
  }
  static std::span<const std::byte> packed_in(void** extra) { return cuda::packed_in(extra); }
};

// The cooperative form has no `extra`.
template <class... Extra>
[[gnu::always_inline]] inline Status launch_kernel(const Route& call, CUfunction kernel, unsigned x,
                                                   unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                                                   unsigned block_z, unsigned shared, CUstream stream,
                                                   void** listed, Extra... extra) {
  const std::array<void**, 2> packed = {extra...};
  return Launches<CudaKernels>::guard(call, {address_of(kernel), address_of(stream), listed, packed[0], x, y},
                                      kernel, x, y, z, block_x, block_y, block_z, shared, stream, listed,
                                      extra...);
}

Status launch_configured(const Route& call, const CUlaunchConfig* config, CUfunction kernel, void** listed,
                         void** extra) {
  constexpr int kLaunchCompletionEvent = 12;  // since CUDA 12.3
  if (config == nullptr) return call(config, kernel, listed, extra);
  KernelLaunch launch{address_of(kernel), address_of(config->hStream), listed, extra, config->gridDimX,
                      config->gridDimY};
  for (const CUlaunchAttribute& attribute :
       std::span(config->attrs, config->attrs != nullptr ? config->numAttrs : 0)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      launch.programmatic = attribute.value.programmaticStreamSerializationAllowed != 0;
    // Such an event passes while the kernel is still running, and the program then orders its work by itself.
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
        static_cast<int>(attribute.id) == kLaunchCompletionEvent)
      StreamCall(call).forget_event(address_of(attribute.value.programmaticEvent.event));
  }
  return Launches<CudaKernels>::guard(call, launch, config, kernel, listed, extra);
}

}  // namespace

KernelFacts describe_kernel(const Driver& driver, Handle kernel) {
  const Unlogged unlogged;
  void* handle = pointer_to(kernel);
  const char* name = nullptr;
  const bool is_function = driver.cuFuncGetName(&name, handle) == CUDA_SUCCESS;
  if ((!is_function && driver.cuKernelGetName(&name, handle) != CUDA_SUCCESS) || name == nullptr) return {};
  KernelFacts facts{name};
  const auto& ask = is_function ? driver.cuFuncGetParamInfo : driver.cuKernelGetParamInfo;
  for (Parameter next; ask(handle, facts.parameters.size(), &next.offset, &next.size) == CUDA_SUCCESS;)
    facts.parameters.push_back(next);
  return facts;
}

std::span<const std::byte> packed_in(void** extra) {
  if (extra == nullptr) return {};
  const std::byte* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const std::byte*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const size_t*>(extra[1]);
  }
  return {buffer, buffer != nullptr && size != nullptr ? *size : 0};
}

CUDA_ENTRIES(cuLaunchKernel, _ptsz, launch_kernel<void**>);
CUDA_ENTRIES(cuLaunchCooperativeKernel, _ptsz, launch_kernel<>);
CUDA_ENTRIES(cuLaunchKernelEx, _ptsz, launch_configured);

// These write where memguard cannot see.
#define UNREAD(symbol) CUDA_ENTRY(symbol, Opaque<decltype(::symbol)>::launch)
UNREAD(cuLaunch);
UNREAD(cuLaunchGrid);
UNREAD(cuLaunchGridAsync);
UNREAD(cuLaunchCooperativeKernelMultiDevice);
CUDA_NEWER_ENTRIES(cuMemBatchDecompressAsync, _ptsz,
                   Opaque<CUresult(void*, size_t, unsigned, size_t*, CUstream)>::launch);

#define UNLOAD(symbol) CUDA_ENTRY(symbol, StreamCalls<CUstream, CUevent>::Any<decltype(::symbol)>::unload)
UNLOAD(cuModuleUnload);
UNLOAD(cuLibraryUnload);

}  // namespace memguard::cuda
