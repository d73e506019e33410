// What the writer of logs and their readers must agree on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace memguard {

inline constexpr uint64_t kLogVersion = 1;
// A finding has this many live ranges for each end of a copy, from the first row on.
inline constexpr size_t kMostRangesForSide = 128;

// The Python frames of a stack lie beside its native ones.
inline std::string python_key(std::string_view stack_key) {
  return stack_key == "stack" ? "python" : std::string(stack_key) + "_python";
}

}  // namespace memguard
