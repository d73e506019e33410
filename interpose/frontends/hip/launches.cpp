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

#include "interpose/frontends/hip/launches.inc"

// AMD's libraries launch through the C++ name of hipExtModuleLaunchKernel.
MEMGUARD_ENTRY(
    library, _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j,
    Traceless<
        Opaque<std::remove_pointer_t<decltype(real::hipExtModuleLaunchKernel)::Pointer>>::launch>::handler);

}  // namespace memguard::hip
