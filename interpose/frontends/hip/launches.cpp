// The entry points that launch kernels or write where memguard cannot see, and the runtime's own resolvers.
#include "interpose/calls/launch_calls.h"

#include "interpose/calls/stream_calls.h"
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

// The runtimes that are known give a kernel's name, but not its parameters.
template <class Kernel>
struct HipKernels {
  static KernelFacts describe(Runtime&, Handle kernel, Handle stream) {
    const char* name =
        std::is_same_v<Kernel, void*>
            ? real::hipKernelNameRef(pointer_to(kernel))
            : real::hipKernelNameRefByPtr(pointer_to(kernel), static_cast<StreamHandle>(pointer_to(stream)));
    return {name != nullptr ? name : ""};
  }
  static std::span<const std::byte> packed_in(void**) { return {}; }
};

// Its stream is not read, and in the legacy one it would order others.
template <class... Args>
Status launch_unread(const Route& call, Args... args) {
  const Status status = Opaque<Error(Args...)>::launch(call, args...);
  return status != 0 ? status : StreamCall(call).lose_order(0);
}

template <class Pointer>
struct Launch;

// `Kernel` is a module's function, or the address of the host's stub.
template <class Kernel, class... Args>
struct Launch<Error (*)(Kernel, Args...)> {
  static Status handler(const Route& call, Kernel kernel, Args... args) {
    Handle stream = 0;
    const auto read = [&]<class Argument>(Argument argument) {
      if constexpr (std::is_same_v<Argument, StreamHandle>) stream = address_of(argument);
      if constexpr (std::is_same_v<Argument, Event>) {
        if (argument != nullptr) StreamCall(call).forget_event(address_of(argument));
      }
    };
    (read(args), ...);
    return Launches<HipKernels<Kernel>>::guard(call, {address_of(kernel), stream}, kernel, args...);
  }
};

}  // namespace

#include "interpose/frontends/hip/launches.inc"

// AMD's libraries launch through the C++ name of hipExtModuleLaunchKernel.
MEMGUARD_ENTRY(
    library, _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j,
    Traceless<Launch<decltype(real::hipExtModuleLaunchKernel)::Pointer>::handler>::handler);

}  // namespace memguard::hip
