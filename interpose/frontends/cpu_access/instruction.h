// The little that memguard reads of an x86-64 instruction. Each function reads no further than the
// instruction's own bytes, since the next page may be absent.
#pragma once

#include <cstdint>
#include <optional>

namespace memguard::cpu_access {

// A string instruction with a repeat prefix, such as `rep movsb`.
struct Repeat {
  enum class Width : uint8_t { usual, word, quad };
  uint8_t opcode = 0;  // 0xa4 to 0xaf
  bool while_unequal = false;
  Width width = Width::usual;
  uint8_t length = 0;
};
std::optional<Repeat> repeat_at(const uint8_t* code);

// For kernels that do not say whether a fault was a write. It knows the stores that compilers usually emit,
// and never takes a load for one. `at_rdi` tells the two sides of a `movs` apart.
bool looks_like_store(const uint8_t* code, bool at_rdi);

}  // namespace memguard::cpu_access
