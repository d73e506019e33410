// Where a GPU faulted. The driver asks its kernel module when a fault has happened, so listening costs
// nothing until then.
#pragma once

#include <optional>

#include "analysis/core/verdict.h"

namespace memguard::cuda {

// Call once the driver has started. It listens for asserts too.
void listen_for_faults();
// That of the last fault, once.
std::optional<FaultPlace> take_fault_place();

}  // namespace memguard::cuda
