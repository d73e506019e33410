// What the CUDA driver tells of a kernel, and how a launch passes its arguments.
#pragma once

#include "interpose/frontends/cuda/driver.h"
#include "interpose/races/kernels.h"

namespace memguard::cuda {

// Takes a CUfunction or a CUkernel. Drivers before 12.4 give no parameters, and those before 12.3 no name.
KernelFacts describe_kernel(const Driver& driver, Handle kernel);
std::span<const std::byte> packed_in(void** extra);

}  // namespace memguard::cuda
