// Draws memory over time as SVG: a band for each site, one upon the other.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "tools/command/html/canvas.h"
#include "tools/command/html/drawings.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

constexpr double kTop = 10;
constexpr double kHeight = 190;
constexpr int kSteps = 4;

std::string axis_time_text(double microseconds, double whole) {
  const auto [unit, name] = whole >= 7.2e9 ? std::pair(3.6e9, "h")
                            : whole >= 3e8 ? std::pair(6e7, "min")
                            : whole >= 1e6 ? std::pair(1e6, "s")
                                           : std::pair(1e3, "ms");
  return fmt::format("{:.3g} {}", microseconds / unit, name);
}

// The least multiple of a round size, kSteps of which reach `most`.
Size step_for(Size most) {
  const Size round = std::max<Size>(std::bit_floor(most) / 16, 1);
  return (most / kSteps / round + (most % (kSteps * round) != 0)) * round;
}

}  // namespace

std::string memory_plot(const Timeline& timeline, Size peak) {
  std::vector<Timeline::Sample> samples = timeline.samples;
  std::ranges::stable_sort(samples, {}, &Timeline::Sample::time);
  for (const Timeline::Sample& sample : samples) peak = std::max(peak, sample.total);
  if (samples.empty() || peak == 0) return {};
  const Size step = step_for(peak);
  // The last sample, too, needs some width.
  const double whole = std::max(static_cast<double>(samples.back().time - samples.front().time) * 1.03, 1.0);
  const auto y = [&](Size bytes) {
    return kTop + kHeight - kHeight * static_cast<double>(bytes) / static_cast<double>(step) / kSteps;
  };

  Canvas canvas;
  for (int i = 0; i <= kSteps; ++i) {
    const double level = kTop + kHeight - kHeight * i / kSteps;
    canvas.path("axis", {{kLeft, level}, {kLeft + kWidth, level}});
    canvas.text("lane", kLeft - 10, level + 4, short_size(logs::capped_product(step, i)));
    canvas.text(i == 0        ? "note"
                : i == kSteps ? "end note"
                              : "middle note",
                kLeft + kWidth * i / kSteps, kTop + kHeight + 17, axis_time_text(whole * i / kSteps, whole));
  }
  // Each band is drawn from the axis up, over the higher ones. The highest is all that no listed site held.
  const size_t listed = std::min(timeline.sites.size(), kBandColours);
  for (size_t band = listed + 1; band-- > 0;) {
    std::vector<std::pair<double, double>> points = {{kLeft, y(0)}};
    for (const Timeline::Sample& sample : samples) {
      Size bytes = band == listed ? sample.total : 0;
      for (size_t i = 0; i <= band && i < sample.by_site.size(); ++i)
        bytes = std::min(logs::capped_sum(bytes, sample.by_site[i]), sample.total);
      const double x = kLeft + kWidth * static_cast<double>(sample.time - samples.front().time) / whole;
      points.emplace_back(x, points.back().second);
      points.emplace_back(x, y(bytes));
    }
    points.emplace_back(kLeft + kWidth, points.back().second);
    points.emplace_back(kLeft + kWidth, y(0));
    canvas.path(band == listed ? "band" : concat("band band", band), points);
  }
  return fmt::format(
      R"(<figure><svg role="img" aria-label="Device memory over time, by site" viewBox="0 0 {} {}">{}</svg></figure>)",
      kCanvasWidth, kTop + kHeight + 24, canvas.svg());
}

}  // namespace memguard::command
