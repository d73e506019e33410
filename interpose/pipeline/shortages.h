// Says who has the memory when an allocation fails for lack of it. That is no finding: frameworks fail and
// retry on purpose.
#pragma once

#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard {

// Call these within a Scope, and shielded. `asked` has the kind and size, and the device if the call names
// one.
void allocation_failed(CallSite site, Backend& backend, const Record& asked);
// A framework's allocator gives up. If that is because the driver has, nothing more is logged.
void pool_ran_short(CallSite site, int device, Size size);
// Tells other processes, once, which GPU this one's ordinal means.
void publish_device(Runtime& runtime, Backend& backend, int device);

}  // namespace memguard
