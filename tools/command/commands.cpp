#include "tools/command/commands.h"

#include <algorithm>

#include "analysis/core/text/text.h"

namespace memguard::command {

std::string chosen(std::string_view flag, const std::string& typed,
                   const std::vector<std::string_view>& names) {
  std::string value = folded(typed);
  if (std::ranges::find(names, value) != names.end()) return value;
  throw Error(
      concat(flag, ": there is no '", typed, "'; did you mean '", nearest_spelling(typed, names), "'?"));
}

uint64_t parse_address(const std::string& text) {
  const std::string digits = folded(text);
  const auto address = parse_number(std::string_view(digits).substr(digits.starts_with("0x") ? 2 : 0), 16);
  if (!address) throw Error(concat("--address: '", text, "' is not a hex address such as 0x7f40a0000000."));
  return *address;
}

}  // namespace memguard::command
