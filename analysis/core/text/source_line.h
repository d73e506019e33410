// One line of a program's source, to quote in a message.
#pragma once

#include <cstdint>
#include <string>

#include "analysis/core/address.h"

namespace memguard {

// Of what is quoted, in a message or in a report.
inline constexpr Size kLargestSource = 16 * kMiB;
inline constexpr size_t kLongestSourceLine = 200;

// Without its indent, and cut to a length that fits a message. Empty unless `path` is a plain file that has
// it.
std::string source_line(const std::string& path, uint64_t number);

}  // namespace memguard
