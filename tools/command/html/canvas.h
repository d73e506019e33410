// SVG shapes, placed by address.
#pragma once

#include <fmt/core.h>

#include <algorithm>

#include "analysis/core/address.h"
#include "tools/command/html/escape.h"

namespace memguard::command {

inline constexpr double kLeft = 84;
inline constexpr double kWidth = 856;
inline constexpr double kCanvasWidth = 960;
inline constexpr double kLetterWidth = 6.8;

class Canvas {
 public:
  void show(Range window) { window_ = window; }
  double x(uint64_t address) const {
    const uint64_t offset = std::clamp(address, window_.begin, window_.end) - window_.begin;
    return kLeft + kWidth * static_cast<double>(offset) / static_cast<double>(window_.size());
  }
  double width(Range range) const { return x(range.end) - x(range.begin); }

  void box(std::string_view style, Range range, double y, double height, std::string_view tip = {},
           double least = 1) {
    if (!range.intersects(window_)) return;
    svg_ += fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="2">)",
                        style, x(range.begin), y, std::max(width(range), least), height);
    append(svg_, tip.empty() ? "" : concat("<title>", escaped(tip), "</title>"), "</rect>");
  }
  void text(std::string_view style, double at, double y, std::string_view words) {
    svg_ += fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", style, at, y, escaped(words));
  }
  // Writes the first of `choices` that fits into the range, and says whether one did.
  bool label(std::string_view style, Range range, double y, std::initializer_list<std::string> choices) {
    const auto* fitting = std::ranges::find_if(
        choices, [&](const std::string& words) { return room_for(words) <= width(range); });
    if (fitting != choices.end())
      text(concat("middle ", style), x(range.begin) + width(range) / 2, y, *fitting);
    return fitting != choices.end();
  }
  void path(std::string_view style, const std::vector<std::pair<double, double>>& points) {
    append(svg_, "<polyline class=\"", style, "\" points=\"");
    for (const auto& [at, y] : points) svg_ += fmt::format("{:.1f},{:.1f} ", at, y);
    svg_ += "\"/>";
  }
  static double room_for(std::string_view words) {
    return static_cast<double>(words.size()) * kLetterWidth + 8;
  }
  const std::string& svg() const { return svg_; }

 private:
  Range window_;
  std::string svg_;
};

}  // namespace memguard::command
