// The HIP runtime does most copies and all fills with kernels of its own. These do the same on the CPU.
#pragma once

#include "tests/simulators/hsa/machine.h"

namespace hsa_standin {

// A box of bytes at a GPU address.
struct Pitched {
  uintptr_t start;
  size_t row_pitch;
  size_t slice_pitch;
};

// Both need the address space locked.
void copy_box(Agent gpu, Pitched destination, Pitched source, size_t width, size_t height, size_t depth);
void run_kernel(Agent gpu, uint64_t kernel_object, uintptr_t arguments);

}  // namespace hsa_standin
