#include "interpose/frontends/cpu_access/instruction.h"

#include <algorithm>
#include <initializer_list>

namespace memguard::cpu_access {
namespace {

bool is_among(uint8_t byte, std::initializer_list<uint8_t> bytes) {
  return std::find(bytes.begin(), bytes.end(), byte) != bytes.end();
}

struct Prefixes {
  const uint8_t* opcode = nullptr;
  uint8_t repeat = 0;  // 0xf2 or 0xf3
  bool word = false;
  bool quad = false;
  bool locked = false;
  bool readdressed = false;  // a segment, or 32-bit addresses
};

Prefixes prefixes_at(const uint8_t* code) {
  Prefixes found;
  for (;; ++code) {
    if (is_among(*code, {0xf2, 0xf3})) {
      found.repeat = *code;
    } else if (*code == 0x66) {
      found.word = true;
    } else if (*code == 0xf0) {
      found.locked = true;
    } else if (is_among(*code, {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x67})) {
      found.readdressed = true;
    } else {
      break;
    }
  }
  if ((*code & 0xf0) == 0x40) found.quad = (*code++ & 8) != 0;
  found.opcode = code;
  return found;
}

// Opcodes after 0x0f, which SSE, AVX and AVX-512 share.
bool is_vector_store(uint8_t opcode, bool prefixed_f3) {
  return is_among(opcode, {0x11, 0x13, 0x17, 0x29, 0x2b, 0x7f, 0xc3, 0xd6, 0xe7}) ||
         (opcode == 0x7e && !prefixed_f3);
}

}  // namespace

std::optional<Repeat> repeat_at(const uint8_t* code) {
  const Prefixes prefixes = prefixes_at(code);
  const uint8_t opcode = *prefixes.opcode;
  const bool is_string = opcode >= 0xa4 && opcode <= 0xaf && !is_among(opcode, {0xa8, 0xa9});
  if (!is_string || prefixes.repeat == 0 || prefixes.readdressed) return std::nullopt;
  using Width = Repeat::Width;
  const Width narrow = prefixes.word ? Width::word : Width::usual;
  return Repeat{opcode, prefixes.repeat == 0xf2, prefixes.quad ? Width::quad : narrow,
                static_cast<uint8_t>(prefixes.opcode + 1 - code)};
}

bool looks_like_store(const uint8_t* code, bool at_rdi) {
  const Prefixes prefixes = prefixes_at(code);
  const uint8_t* at = prefixes.opcode;
  const auto operation = [&] { return at[1] >> 3 & 7; };
  if (prefixes.locked) return true;
  switch (*at) {
    case 0x0f:
      return is_vector_store(at[1], prefixes.repeat == 0xf3);
    case 0xc5:  // two-byte VEX
      return is_vector_store(at[2], (at[1] & 3) == 2);
    case 0xc4:  // three-byte VEX
      return (at[1] & 0x1f) == 1 && is_vector_store(at[3], (at[2] & 3) == 2);
    case 0x62:  // EVEX
      return (at[1] & 7) == 1 && is_vector_store(at[4], (at[2] & 3) == 2);
    case 0x80:
    case 0x81:
    case 0x83:
      return operation() != 7;  // all but cmp
    case 0xfe:
    case 0xff:
      return operation() <= 1;  // inc, dec
    case 0xa4:
    case 0xa5:
      return at_rdi;
    default:
      // Arithmetic into memory, then xchg, mov and stos.
      return (*at < 0x38 && (*at & 7) <= 1) ||
             is_among(*at, {0x86, 0x87, 0x88, 0x89, 0xa2, 0xa3, 0xaa, 0xab, 0xc6, 0xc7});
  }
}

}  // namespace memguard::cpu_access
