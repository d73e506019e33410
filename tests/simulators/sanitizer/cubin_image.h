// As much of a cubin as tells the lines of a module's instructions, each 16 bytes after the one before.
#pragma once

#include "tests/simulators/cuda/ptx.h"

namespace memguard::sim {

inline constexpr size_t kInstructionSize = 16;

std::string cubin_image(const Ptx& ptx);

}  // namespace memguard::sim
