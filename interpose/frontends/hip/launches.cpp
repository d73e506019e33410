// The entry points that write where memguard cannot see, and the runtime's own resolvers.
#include "interpose/engine/hooks.h"
#include "interpose/frontends/hip/library.h"

namespace memguard::hip {
namespace {

// The answer is the address of an export, which tells which form of the call it is.
template <class... Rest>
Status resolve(const Route& call, const char* name, void** out, Rest... rest) {
  const Status status = call(name, out, rest...);
  if (status == 0 && out != nullptr) *out = wrapper_for(library, name, *out, *out);
  return status;
}

}  // namespace

MEMGUARD_HIP_ENTRY(hipGetProcAddress, resolve<int, uint64_t, int*>);
MEMGUARD_HIP_ENTRY_WITH_SPT(hipGetDriverEntryPoint, resolve<unsigned long long, int*>);

#define LAUNCH(name) \
  MEMGUARD_HIP_ENTRY(name, Opaque<std::remove_pointer_t<decltype(real::name)::Pointer>>::launch)

LAUNCH(hipLaunchKernel);
LAUNCH(hipLaunchKernel_spt);
LAUNCH(hipLaunchCooperativeKernel);
LAUNCH(hipLaunchCooperativeKernel_spt);
LAUNCH(hipLaunchByPtr);
LAUNCH(hipLaunchKernelExC);
LAUNCH(hipDrvLaunchKernelEx);
LAUNCH(hipLaunchCooperativeKernelMultiDevice);
LAUNCH(hipExtLaunchMultiKernelMultiDevice);
LAUNCH(hipExtLaunchKernel);
LAUNCH(hipModuleLaunchKernel);
LAUNCH(hipModuleLaunchCooperativeKernel);
LAUNCH(hipModuleLaunchCooperativeKernelMultiDevice);
LAUNCH(hipExtModuleLaunchKernel);
LAUNCH(hipHccModuleLaunchKernel);

// AMD's libraries launch through the C++ name of hipExtModuleLaunchKernel.
MEMGUARD_ENTRY(
    library, _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j,
    Traceless<
        Opaque<std::remove_pointer_t<decltype(real::hipExtModuleLaunchKernel)::Pointer>>::launch>::handler);

// How many bytes these write depends on an array's shape, or on a width whose unit AMD's source leaves in
// doubt.
LAUNCH(hipMemcpyFromArray);
LAUNCH(hipMemcpyFromArray_spt);
LAUNCH(hipMemsetD2D16);
LAUNCH(hipMemsetD2D16Async);
LAUNCH(hipMemsetD2D32);
LAUNCH(hipMemsetD2D32Async);

}  // namespace memguard::hip
