// A stand-in for a few calls of the static CUDA runtime, which cannot run on the simulated driver. Like the
// real one, it starts the driver first, then tells CUPTI of the call, and rejects some arguments by itself.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <map>
#include <string>
#include <utility>

#include "tests/simulators/cupti/simulated.h"

namespace {

constexpr int kDriver = 1, kRuntime = 2;
thread_local cudaError_t last_error = cudaSuccess;

struct Variable {
  std::string name;
  size_t size;
  CUdeviceptr address = 0;
  CUlibrary library = nullptr;
};
std::map<const void*, Variable>& variables() {
  static std::map<const void*, Variable> all;
  return all;
}

CUdeviceptr number(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// `parameters` is a struct of the call's arguments.
template <class Body>
cudaError_t traced(int domain, const char* function, const void* parameters, Body body) {
  CUcontext context = nullptr;
  cuInit(0);
  cuCtxGetCurrent(&context);
  if (context == nullptr && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS) cuCtxSetCurrent(context);
  void* cupti = dlopen("libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD);
  auto* notify = cupti != nullptr
                     ? reinterpret_cast<decltype(cuptisimNotify)*>(dlsym(cupti, "cuptisimNotify"))
                     : nullptr;
  uint64_t kept = 0;
  if (notify != nullptr) notify(domain, function, parameters, nullptr, &kept);
  const int result = body();
  if (notify != nullptr) notify(domain, function, parameters, &result, &kept);
  if (result != 0) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

// At each use the driver is asked twice for the address, and never for the size.
const Variable* find_variable(const void* symbol) {
  const auto found = variables().find(symbol);
  if (found == variables().end()) return nullptr;
  Variable& variable = found->second;
  const std::string ptx = ".version 7.0\n.target sm_50\n.address_size 64\n.visible .global .align 4 .b8 " +
                          variable.name + '[' + std::to_string(variable.size) + "];\n";
  if (variable.library == nullptr)
    cuLibraryLoadData(&variable.library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  const struct {
    CUdeviceptr* address;
    size_t* size;
    CUlibrary library;
    const char* name;
  } asked{&variable.address, nullptr, variable.library, variable.name.c_str()};
  for (int i = 0; i < 2; ++i) {
    traced(kDriver, "cuLibraryGetGlobal", &asked,
           [&] { return cuLibraryGetGlobal(asked.address, asked.size, asked.library, asked.name); });
  }
  return &variable;
}

int copy(void* to, const void* from, size_t count, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyHostToDevice) return cuMemcpyHtoD(number(to), from, count);
  if (kind == cudaMemcpyDeviceToHost) return cuMemcpyDtoH(to, number(from), count);
  if (kind > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
  return cuMemcpy(number(to), number(from), count);
}

template <class Copy>
int with_variable(const void* symbol, size_t count, size_t offset, Copy copy) {
  const Variable* variable = find_variable(symbol);
  if (variable == nullptr) return cudaErrorInvalidSymbol;
  if (offset > variable->size || count > variable->size - offset) return cudaErrorInvalidValue;
  return copy(reinterpret_cast<void*>(variable->address + offset));
}

}  // namespace

void cudasimRegisterVariable(const void* symbol, const char* name, size_t size) {
  variables()[symbol] = {name, size};
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  const struct {
    void* dst;
    const void* src;
    size_t count;
    cudaMemcpyKind kind;
  } given{dst, src, count, kind};
  return traced(kRuntime, "cudaMemcpy", &given, [&] { return copy(dst, src, count, kind); });
}

cudaError_t cudaMemcpy2D(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                         size_t height, cudaMemcpyKind kind) {
  const struct {
    void* dst;
    size_t dpitch;
    const void* src;
    size_t spitch, width, height;
    cudaMemcpyKind kind;
  } given{dst, dpitch, src, spitch, width, height, kind};
  return traced(kRuntime, "cudaMemcpy2D_ptds", &given, [&]() -> int {
    if (height > 1 && (width > dpitch || width > spitch)) return cudaErrorInvalidPitchValue;
    const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .srcDevice = number(src),
                             .srcPitch = spitch,
                             .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .dstDevice = number(dst),
                             .dstPitch = dpitch,
                             .WidthInBytes = width,
                             .Height = height};
    return cuMemcpy2DUnaligned(&rows);
  });
}

// This call and the next have only their check of the pitch.
cudaError_t cudaMemcpy2DToArray(cudaArray_t dst, size_t wOffset, size_t hOffset, const void* src,
                                size_t spitch, size_t width, size_t height, cudaMemcpyKind kind) {
  const struct {
    cudaArray_t dst;
    size_t x, y;
    const void* src;
    size_t spitch, width, height;
    cudaMemcpyKind kind;
  } given{dst, wOffset, hOffset, src, spitch, width, height, kind};
  return traced(kRuntime, "cudaMemcpy2DToArray", &given,
                [&] { return width > spitch ? cudaErrorInvalidPitchValue : cudaErrorNotSupported; });
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* p) {
  return traced(kRuntime, "cudaMemcpy3D", &p, [&] {
    const bool fits = p->extent.width <= p->srcPtr.pitch && p->extent.width <= p->dstPtr.pitch;
    return fits ? cudaErrorNotSupported : cudaErrorInvalidPitchValue;
  });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* src, size_t count, size_t offset,
                               cudaMemcpyKind kind) {
  const struct {
    const void *symbol, *src;
    size_t count, offset;
    cudaMemcpyKind kind;
  } given{symbol, src, count, offset, kind};
  return traced(kRuntime, "cudaMemcpyToSymbol", &given, [&] {
    return with_variable(symbol, count, offset, [&](void* place) { return copy(place, src, count, kind); });
  });
}

cudaError_t cudaMemcpyFromSymbol(void* dst, const void* symbol, size_t count, size_t offset,
                                 cudaMemcpyKind kind) {
  const struct {
    const void *dst, *symbol;
    size_t count, offset;
    cudaMemcpyKind kind;
  } given{dst, symbol, count, offset, kind};
  return traced(kRuntime, "cudaMemcpyFromSymbol", &given, [&] {
    return with_variable(symbol, count, offset, [&](void* place) { return copy(dst, place, count, kind); });
  });
}

cudaError_t cudaFree(void* devPtr) {
  return traced(kRuntime, "cudaFree", &devPtr, [&] { return cuMemFree(number(devPtr)); });
}
