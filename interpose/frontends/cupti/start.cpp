// The entry point that starts the driver, and with it this layer, if it is asked for.
#include "interpose/engine/hooks.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/cupti/subscriber.h"

namespace memguard::cupti {

// The runtime starts the driver before it looks for CUPTI's subscriber, so this is in time for its first
// call.
static Status init(const Route& call, unsigned flags) {
  if (const Scope scope; scope) subscribe(*scope.thread().runtime);
  return Opaque<decltype(::cuInit)>::start(call, flags);
}

CUDA_ENTRY(cuInit, init);

}  // namespace memguard::cupti
