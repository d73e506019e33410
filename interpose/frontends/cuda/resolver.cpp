// cuGetProcAddress, through which the runtime gets every driver function, this one included.
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {
namespace {

// The real resolver chooses the variant by version and flags. Its choice is then known by its address.
template <class... Result>
Status get_address(const Route& call, const char* name, void** function, int version, cuuint64_t flags,
                   Result... result) {
  const Status status = call(name, function, version, flags, result...);
  if (status != 0 || name == nullptr || *name == '\0' || function == nullptr || *function == nullptr)
    return status;

  // Another interposer may have answered with a wrapper of its own, so the driver is asked which variant that
  // stands for.
  void* genuine = *function;
  void* resolver = g_library.find(call.symbol);
  if (resolver != nullptr && resolver != call.real.load()) {
    reinterpret_cast<Status (*)(const char*, void**, int, cuuint64_t, Result...)>(resolver)(
        name, &genuine, version, flags, Result{}...);
  }
  *function = wrapper_for(g_library, name, genuine, *function);
  return status;
}

}  // namespace

CUDA_ENTRY(cuGetProcAddress, get_address<>);
CUDA_ENTRY(cuGetProcAddress_v2, get_address<CUdriverProcAddressQueryResult*>);

}  // namespace memguard::cuda
