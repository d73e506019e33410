// Draws a race as SVG: a lane for each side, in order but not to scale, and under them the bytes, to scale.
#include <algorithm>

#include "analysis/core/text/text.h"
#include "tools/command/html/canvas.h"
#include "tools/command/html/drawings.h"
#include "tools/command/report/blamed_work.h"

namespace memguard::command {
namespace {

constexpr double kBoxWidth = 420;
constexpr double kBoxHeight = 42;
constexpr double kEarlierTop = 22;
constexpr double kLaterTop = 106;
constexpr double kBytesTop = 194;
constexpr double kBarHeight = 12;
constexpr double kRaceHeight = 246;
constexpr double kEarlierEnd = kLeft + kBoxWidth;
// The later call is made while the earlier work is still queued. Its own work starts then, or after the wait.
constexpr double kCalled = 340;
constexpr double kAfterWait = kLeft + kWidth - kBoxWidth;

// Cut between characters, and marked if it was cut.
std::string fitted(std::string_view words, double width) {
  std::string text = printable(words);
  auto end = static_cast<size_t>(width / kLetterWidth);
  if (text.size() <= end) return text;
  for (end -= 2; (static_cast<unsigned char>(text[end]) & 0xc0) == 0x80;) --end;
  return text.substr(0, end) + "…";
}

Range bytes_of(const logs::Work& work) {
  return work.address
             ? Range{*work.address, logs::capped_sum(*work.address, has_extent(work) ? work.size : 1)}
             : Range{};
}

class RaceDrawing {
 public:
  RaceDrawing(const logs::Race& race, bool repaired) : race_(race), repaired_(repaired) {}

  std::string figure() && {
    const double later_start = repaired_ ? kAfterWait : kCalled;
    canvas_.show(Range::of(0, static_cast<Size>(kWidth)));
    draw_lane("earlier", race_.earlier, "queued at", kLeft, kEarlierTop);
    draw_lane("later", race_.later, "called at", later_start, kLaterTop);
    if (repaired_) draw_wait();
    draw_missing_wait(later_start);
    const bool has_bytes = draw_bytes();
    return concat("<figure class=\"race\"><figcaption><b>Order</b> ",
                  repaired_
                      ? "nothing in the program puts the later work after the earlier, so memguard waited"
                      : "nothing puts the later work after the earlier, so they may run at the same time",
                  "</figcaption><svg role=\"img\" aria-label=\"The two sides of the race over time\" ",
                  fmt::format(R"(viewBox="0 0 {} {}">)", kCanvasWidth,
                              has_bytes ? kRaceHeight : kLaterTop + kBoxHeight + 2),
                  canvas_.svg(), "</svg></figure>\n");
  }

 private:
  static Range between(double left, double right) {
    return {static_cast<Address>(left - kLeft), static_cast<Address>(right - kLeft)};
  }

  void draw_lane(std::string_view side, const logs::Work& work, std::string_view verb, double left,
                 double top) {
    constexpr double kMargin = 10;
    const double middle = top + kBoxHeight / 2;
    canvas_.text("lane", kLeft - kMargin, middle + 4, side);
    canvas_.path("axis", {{kLeft, middle}, {kLeft + kWidth, middle}});
    canvas_.text("note", kLeft, top - 7,
                 fitted(work.stream.empty() ? "the host" : work.stream, kCalled - kLeft));

    const Frame* frame = own_frame(work.stack);
    const std::string site = frame == nullptr
                                 ? ""
                                 : concat(verb, ' ', place_text(*frame, true),
                                          frame->function.empty() ? "" : ", in ", function_text(*frame));
    canvas_.box("block", between(left, left + kBoxWidth), top, kBoxHeight,
                concat(work_text(work), ' ', use_text(work), site.empty() ? "" : "; ", site));
    // A long name gives way to what the work does.
    constexpr double kRoom = kBoxWidth - 2 * kMargin;
    const std::string use = use_text(work);
    const std::string name = fitted(work_name(work), std::max(kRoom - Canvas::room_for(use), kRoom / 3));
    canvas_.text("", left + kMargin, site.empty() ? middle + 4 : top + 17, concat(name, ' ', use));
    if (!site.empty()) canvas_.text("note", left + kMargin, top + 34, fitted(site, kRoom));
  }

  void draw_wait() {
    const Range wait = between(kCalled, kAfterWait - 2);
    const std::string time = duration_text(race_.waited_us);
    canvas_.box("piece", wait, kLaterTop + 9, kBoxHeight - 18, "memguard waited " + time);
    canvas_.label("on", wait, kLaterTop + kBoxHeight / 2 + 4, {"memguard waited " + time, "memguard waited"});
  }

  // An arrow from the end of the earlier work to the start of the later.
  void draw_missing_wait(double later_start) {
    const double top = kEarlierTop + kBoxHeight;
    const double middle = (top + kLaterTop) / 2 - 3;
    const double x = later_start + 8;
    canvas_.path("fault missing",
                 {{kEarlierEnd - 8, top}, {kEarlierEnd - 8, middle}, {x, middle}, {x, kLaterTop - 2}});
    canvas_.path("fault", {{x - 5, kLaterTop - 9}, {x, kLaterTop - 1}, {x + 5, kLaterTop - 9}});
    canvas_.text("fault", std::max(x, kEarlierEnd - 8) + 12, middle + 4, "the missing wait");
  }

  // A bar for each side, and across both the bytes that they share.
  bool draw_bytes() {
    const Range earlier = bytes_of(race_.earlier);
    const Range later = bytes_of(race_.later);
    if (earlier.empty() || later.empty()) return false;
    constexpr double kThinnestBar = 4;
    const Range shared = earlier.clipped_to(later);
    const bool sized = has_extent(race_.earlier) && has_extent(race_.later);
    const Range whole{std::min(earlier.begin, later.begin), std::max(earlier.end, later.end)};
    // One byte must not fill the drawing, as if it were all that a kernel uses.
    canvas_.show(
        sized ? whole : Range{whole.begin, logs::capped_sum(whole.begin, std::max<Size>(whole.size(), 256))});
    canvas_.text("note", kLeft, kBytesTop - 7, "the bytes that each side names, by address");
    double top = kBytesTop;
    for (const auto& [side, bytes] : {std::pair("earlier", earlier), std::pair("later", later)}) {
      canvas_.text("lane", kLeft - 10, top + kBarHeight - 2, side);
      canvas_.box("block", bytes, top, kBarHeight, {}, kThinnestBar);
      if (!shared.empty()) canvas_.box("row bad", shared, top, kBarHeight, {}, kThinnestBar);
      top += kBarHeight + 4;
    }
    // The log gives rows by their span, so the sides may share less than all of this.
    canvas_.text("fault", kLeft, top + 13,
                 shared.empty() ? "they name parts of the same memory"
                 : sized
                     ? concat("they meet within ", size_text(shared.size()), " at ", hex_text(shared.begin))
                     : "they meet at " + hex_text(shared.begin));
    return true;
  }

  const logs::Race& race_;
  bool repaired_;
  Canvas canvas_;
};

}  // namespace

std::string race_drawing(const logs::Race& race, bool repaired) {
  return RaceDrawing(race, repaired).figure();
}

}  // namespace memguard::command
