// What a failed device-side assert says. The driver prints that by itself, and tells its caller only error
// 710.
#pragma once

#include <optional>

#include "analysis/core/failed_assert.h"

namespace memguard::cuda {

// Call once, with the address of any of the driver's functions.
void listen_for_asserts(const void* in_driver);
// The first that was printed since the last call.
std::optional<FailedAssert> take_failed_assert();

}  // namespace memguard::cuda
