// A device-side assert, as the driver prints it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace memguard {

struct FailedAssert {
  std::string file;
  uint64_t line = 0;
  std::string function;  // with its types; it may be one that the kernel calls. Empty if the text has none
  std::string condition;

  bool operator==(const FailedAssert&) const = default;
};

// Takes "FILE:LINE: FUNCTION: block: [0,0,0], thread: [0,0,0] Assertion `CONDITION` failed.", or as much of
// it as reaches the condition.
std::optional<FailedAssert> parse_failed_assert(std::string_view text);

}  // namespace memguard
