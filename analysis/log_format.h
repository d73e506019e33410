// What the writer of logs and their readers must agree on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memguard {

inline constexpr uint64_t kLogVersion = 1;
// A finding has this many live ranges for each end of a copy, from the first row on.
inline constexpr size_t kMostRangesForSide = 128;

}  // namespace memguard
