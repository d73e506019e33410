// Which bytes a cuBLAS call names, as Transfers, and how to say so in its own terms.
#pragma once

#include <string>

#include "analysis/operation.h"
#include "interpose/frontends/cublas/calls.h"

namespace memguard::cublas {

enum class Operand : uint8_t { y, x, alpha };
inline constexpr std::array kOperands = {Operand::y, Operand::x, Operand::alpha};

// Empty if the routine does not touch the operand. Each needs a transfer of its own, since an increment of 0
// leaves it one element. That of alpha holds only in device pointer mode.
Use use_of(const Routine& routine, Operand operand);
// Empty if the call has nothing to do, or has arguments that cuBLAS does not accept.
Transfer transfer_of(const Move& move);

// "y has n = 300 elements of 4 B, with incy = 1, and is written."
std::string operand_text(const Routine& routine, Operand operand);
std::string move_text(const Move& move);

}  // namespace memguard::cublas
