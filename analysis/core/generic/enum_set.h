#pragma once

#include <cstdint>
#include <initializer_list>

namespace memguard {

// A set of the values of an enum that has at most 32 of them.
template <class Enum>
class EnumSet {
 public:
  constexpr EnumSet(std::initializer_list<Enum> values = {}) {
    for (const Enum value : values) bits_ |= uint32_t{1} << static_cast<unsigned>(value);
  }
  constexpr bool contains(Enum value) const { return (bits_ >> static_cast<unsigned>(value) & 1) != 0; }
  constexpr bool operator==(const EnumSet&) const = default;

 private:
  uint32_t bits_ = 0;
};

}  // namespace memguard
