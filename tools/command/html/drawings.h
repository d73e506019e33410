// The figures of the HTML report.
#pragma once

#include <string>
#include <string_view>

#include "analysis/core/log/schema.h"

namespace memguard::command {

// A <figure> for each end of the finding's copy, or one for its ranges if it has no copy.
std::string copy_drawings(const logs::Detail& detail);
// A <figure> with the two sides over time, and with memguard's wait if that repaired the race.
std::string race_drawing(const logs::Race& race, bool repaired);
// The fill patterns that the drawings refer to; once in a page.
extern const std::string_view kDrawingPatterns;

// A <figure> in which site N has the class bandN. The scale reaches at least to `peak`.
std::string memory_plot(const Timeline& timeline, Size peak);
inline constexpr size_t kBandColours = 6;

}  // namespace memguard::command
