// Compiles only if memguard's own declarations of CUPTI and of the runtime's parameters agree with the
// toolkit's.
#include <cupti.h>

#include <type_traits>

#include "interpose/frontends/cupti/abi.h"

namespace memguard::cupti {

static_assert(kSubscriberTaken == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
static_assert(Domain{CUPTI_CB_DOMAIN_DRIVER_API} == Domain::driver &&
              Domain{CUPTI_CB_DOMAIN_RUNTIME_API} == Domain::runtime);
static_assert(Moment{CUPTI_API_ENTER} == Moment::enter && Moment{CUPTI_API_EXIT} == Moment::exit);
static_assert(CopyKind{cudaMemcpyHostToDevice} == CopyKind::host_to_device &&
              CopyKind{cudaMemcpyDeviceToHost} == CopyKind::device_to_host &&
              CopyKind{cudaMemcpyDeviceToDevice} == CopyKind::device_to_device &&
              CopyKind{cudaMemcpyDefault} == CopyKind::inferred);

// NOLINTBEGIN(bugprone-sizeof-expression)
template <class... Ours, class... Theirs>
constexpr bool passed_alike(int (*)(Ours...), CUptiResult (*)(Theirs...)) {
  return ((sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>)&&...);
}
static_assert(passed_alike(Subscribe{}, cuptiSubscribe) && passed_alike(Unsubscribe{}, cuptiUnsubscribe) &&
              passed_alike(EnableDomain{}, cuptiEnableDomain) &&
              passed_alike(EnableCallback{}, cuptiEnableCallback) &&
              passed_alike(GetCallbackName{}, cuptiGetCallbackName) &&
              passed_alike(GetResultString{}, cuptiGetResultString));

#define AT(ours, theirs) \
  (offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours::ours) == sizeof(Theirs::theirs))
#define F(field) AT(field, field)
#define SAME(our_type, their_type, ...) \
  static_assert([] {                    \
    using Ours = our_type;              \
    using Theirs = their_type;          \
    return __VA_ARGS__;                 \
  }())
#define SAME_WITH_ASYNC(type, version, ...)                 \
  SAME(type, cuda##type##_##version##_params, __VA_ARGS__); \
  SAME(type, cuda##type##Async_##version##_params, __VA_ARGS__)

SAME(CallbackData, CUpti_CallbackData,
     AT(moment, callbackSite) && AT(function, functionName) && AT(parameters, functionParams) &&
         AT(result, functionReturnValue) && AT(kept, correlationData));
SAME_WITH_ASYNC(Memcpy, v3020, F(dst) && F(src) && F(count) && F(kind));
SAME_WITH_ASYNC(MemcpyPeer, v4000, F(dst) && F(src) && F(count));
SAME_WITH_ASYNC(Memcpy2D, v3020,
                F(dst) && F(dpitch) && F(src) && F(spitch) && F(width) && F(height) && F(kind));
SAME_WITH_ASYNC(Memcpy2DToArray, v3020,
                F(dst) && F(wOffset) && F(hOffset) && F(src) && F(spitch) && F(width) && F(height) &&
                    F(kind));
SAME_WITH_ASYNC(Memcpy2DFromArray, v3020,
                F(dst) && F(dpitch) && F(src) && F(wOffset) && F(hOffset) && F(width) && F(height) &&
                    F(kind));
SAME_WITH_ASYNC(MemcpyToSymbol, v3020, F(symbol) && F(src) && F(count) && F(offset) && F(kind));
SAME_WITH_ASYNC(MemcpyFromSymbol, v3020, F(dst) && F(symbol) && F(count) && F(offset) && F(kind));
SAME_WITH_ASYNC(Memset, v3020, F(devPtr) && F(value) && F(count));
SAME_WITH_ASYNC(Memset2D, v3020, F(devPtr) && F(pitch) && F(value) && F(width) && F(height));
SAME_WITH_ASYNC(Memset3D, v3020, F(pitchedDevPtr) && F(value) && F(extent));
SAME_WITH_ASYNC(Memcpy3D, v3020, F(p));
SAME_WITH_ASYNC(Memcpy3DPeer, v4000, F(p));
SAME(GetSymbol, cudaGetSymbolAddress_v3020_params, F(symbol));
SAME(GetSymbol, cudaGetSymbolSize_v3020_params, F(symbol));
SAME(PitchedPointer, cudaPitchedPtr, F(ptr) && F(pitch) && F(ysize));
SAME(Box, cudaMemcpy3DParms,
     F(srcArray) && F(srcPos) && F(srcPtr) && F(dstArray) && F(dstPos) && F(dstPtr) && F(extent) && F(kind));
SAME(PeerBox, cudaMemcpy3DPeerParms,
     F(srcArray) && F(srcPos) && F(srcPtr) && F(dstArray) && F(dstPos) && F(dstPtr) && F(extent));
SAME(GetGlobal, cuLibraryGetGlobal_params, AT(owner, library) && F(dptr) && F(bytes) && F(name));
SAME(GetGlobal, cuModuleGetGlobal_v2_params, AT(owner, hmod) && F(dptr) && F(bytes) && F(name));
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace memguard::cupti
