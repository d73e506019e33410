// Each HIP call that memguard wraps or makes. All return Error. A `void*` stands for a structure whose layout
// depends on the release. Define HIP_FUNCTION(name, parameter types...) before including this; a row with a handler,
// HIP_ENTRY(name, handler, parameter types...), is then one of those too.
#define HIP_ENTRY(name, handler, ...) HIP_FUNCTION(name __VA_OPT__(,) __VA_ARGS__)
#define HIP_ENTRY_WITH_SPT(name, ...) HIP_ENTRY(name, __VA_ARGS__) HIP_ENTRY(name##_spt, __VA_ARGS__)
#include "interpose/frontends/hip/captures.inc"
#include "interpose/frontends/hip/copies.inc"
#include "interpose/frontends/hip/launches.inc"
#include "interpose/frontends/hip/memory.inc"
#include "interpose/frontends/hip/streams.inc"
#undef HIP_ENTRY

// Wrapped in last_error.cpp
HIP_FUNCTION(hipGetLastError)
HIP_FUNCTION(hipPeekAtLastError)
HIP_FUNCTION(hipExtGetLastError)

// Only called
HIP_FUNCTION(hipRuntimeGetVersion, int*)
HIP_FUNCTION(hipGetDevice, int*)
HIP_FUNCTION(hipSetDevice, int)
HIP_FUNCTION(hipGetDeviceCount, int*)
HIP_FUNCTION(hipDeviceGetUuid, void*, int)
HIP_FUNCTION(hipMemGetInfo, size_t*, size_t*)
HIP_FUNCTION(hipDeviceCanAccessPeer, int*, int, int)
HIP_FUNCTION(hipPointerGetAttributes, PointerAttributes*, const void*)
HIP_FUNCTION(hipPointerGetAttribute, void*, int, const void*)
HIP_FUNCTION(hipMemGetAddressRange, void**, size_t*, const void*)
HIP_FUNCTION(hipMemGetAccess, unsigned long long*, const Location*, void*)
HIP_FUNCTION(hipGetSymbolAddress, void**, const void*)
HIP_FUNCTION(hipStreamGetCaptureInfo, StreamHandle, int*, unsigned long long*)
HIP_FUNCTION(hipThreadExchangeStreamCaptureMode, int*)
HIP_FUNCTION(hipStreamGetCaptureInfo_v2, StreamHandle, int*, unsigned long long*, Graph*, void* const**, size_t*)
HIP_FUNCTION(hipGraphNodeGetDependencies, void*, void**, size_t*)
HIP_FUNCTION(hipMemGetAllocationPropertiesFromHandle, void*, MemoryHandle)
HIP_FUNCTION(hipGraphGetNodes, Graph, void**, size_t*)
HIP_FUNCTION(hipGraphNodeGetType, void*, int*)
