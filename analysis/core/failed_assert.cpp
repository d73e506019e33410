#include "analysis/core/failed_assert.h"

#include "analysis/core/text/text.h"

namespace memguard {

std::optional<FailedAssert> parse_failed_assert(std::string_view text) {
  constexpr size_t kMissing = std::string_view::npos;
  constexpr std::string_view kOpening = "] Assertion `";
  const size_t block = text.find(": block: [");
  const size_t opening = text.find(kOpening, block);
  if (opening == kMissing) return std::nullopt;
  const std::string_view condition = text.substr(opening + kOpening.size());
  const std::string_view place = text.substr(0, block);

  // Both a path and a function may have colons of their own.
  for (size_t colon = place.find(':', 1); colon != kMissing; colon = place.find(':', colon + 1)) {
    const std::string_view rest = place.substr(colon + 1);
    const size_t end = rest.find(": ");
    if (const std::optional<uint64_t> line = parse_number(rest.substr(0, end))) {
      return FailedAssert{std::string(place.substr(0, colon)), *line,
                          std::string(end != kMissing ? rest.substr(end + 2) : ""),
                          std::string(condition.substr(0, condition.rfind("` failed")))};
    }
  }
  return std::nullopt;
}

}  // namespace memguard
