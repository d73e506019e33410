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

// While one lives, the driver's lines for CUDA_LOG_FILE are dropped in this thread. Some questions can only
// be asked by a call that fails, and such errors are not the program's.
struct Unlogged {
  Unlogged() { ++t_depth; }
  Unlogged(const Unlogged&) = delete;
  Unlogged& operator=(const Unlogged&) = delete;
  ~Unlogged() { --t_depth; }

  static inline constinit thread_local int t_depth __attribute__((tls_model("initial-exec"))) = 0;
};

}  // namespace memguard::cuda
