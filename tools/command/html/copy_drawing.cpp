// Draws one end of a copy over the memory that it names, to scale, as SVG.
#include <algorithm>

#include "analysis/core/log/format.h"
#include "analysis/core/text/text.h"
#include "tools/command/html/canvas.h"
#include "tools/command/html/drawings.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

using logs::capped_product;
using logs::capped_sum;

constexpr double kThinnest = 4;  // a row of one byte must still show
// With more rows than this, the drawing zooms in on a few.
constexpr uint64_t kMostRows = 70;
constexpr uint64_t kZoomedRows = 10;
constexpr size_t kMostBoxes = 600;
// Memory up to this many times the size of the copy is drawn whole.
constexpr uint64_t kMostContext = 24;

Range extent_of(const logs::Range& range) { return Range::of(range.address, range.size); }
Range hull(Range a, Range b) {
  return a.empty() ? b : b.empty() ? a : Range{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}
Range around(Range range, uint64_t margin) {
  return {range.begin - std::min(range.begin, margin), capped_sum(range.end, margin)};
}

// The rows of a copy, or of one of its pieces.
struct Rows {
  Extent shape;
  uint64_t first = 0;
  uint64_t pitch = 0;
  uint64_t slice_pitch = 0;

  Range span() const { return Range::of(first, logs::span(shape, pitch, slice_pitch)); }
  uint64_t stride() const { return shape.height > 1 ? pitch : slice_pitch; }

  // The rows that reach into `window`, with their numbers.
  std::vector<std::pair<uint64_t, Range>> within(Range window) const {
    std::vector<std::pair<uint64_t, Range>> rows;
    const auto before = [&](uint64_t start, uint64_t step, uint64_t length) {
      const uint64_t end = capped_sum(start, length);
      return step == 0 || window.begin < end ? 0 : (window.begin - end) / step + 1;
    };
    const uint64_t first_slice =
        before(first, slice_pitch, logs::span({shape.width, shape.height}, pitch, 0));
    for (uint64_t z = first_slice; z < shape.depth && z - first_slice < kMostBoxes; ++z) {
      const uint64_t start = capped_sum(first, capped_product(z, slice_pitch));
      for (uint64_t y = before(start, pitch, shape.width); y < shape.height && rows.size() < kMostBoxes;
           ++y) {
        const Range row = Range::of(capped_sum(start, capped_product(y, pitch)), shape.width);
        if (row.begin >= window.end) break;
        rows.emplace_back(z * shape.height + y, row);
        if (pitch == 0) break;
      }
      if (slice_pitch == 0) break;
    }
    return rows;
  }
};

class Drawing {
 public:
  // `end` is null for a finding without a copy.
  Drawing(const logs::Detail& detail, const logs::End* end, std::string_view side)
      : detail_(detail), end_(end), side_(side) {
    if (end != nullptr) rows_ = {detail.transfer->shape, end->first, end->pitch, end->slice_pitch};
    for (const logs::Range& range : detail.ranges) {
      const bool near = end == nullptr || range.side == side || extent_of(range).intersects(rows_.span());
      // The exporter of an import has addresses of its own.
      if (range.owner_pid) exported_ = &range;
      if (!near || range.owner_pid || !range.has_addresses() || extent_of(range).empty()) continue;
      ranges_.push_back(&range);
      memory_ = hull(memory_, extent_of(range));
    }
    std::ranges::sort(ranges_, {}, [](const logs::Range* range) { return range->address; });
    if (detail.address && (end == nullptr || rows_.span().contains(*detail.address)))
      fault_ = Range::of(*detail.address, 1);
    whole_ = hull(hull(memory_, rows_.span()), fault_);
    if (detail.ranges_omitted != 0 && ranges_.size() >= kMostRangesForSide) {
      const auto last =
          std::find_if(ranges_.rbegin(), ranges_.rend(), [](auto* range) { return range->live(); });
      if (last != ranges_.rend()) unlogged_ = {extent_of(**last).end, whole_.end};
    }
    window_ = choose_window();
  }

  std::string figure() {
    if (window_.empty() || (end_ == nullptr && ranges_.empty())) return {};
    if (window_ != whole_) draw_overview();
    canvas_.show(window_);
    const double top = y_;
    if (!fault_.empty()) y_ += 18;
    const double rows_top = y_;
    if (end_ != nullptr) y_ += 30;
    const double memory_top = y_;
    draw_live();
    draw_pool_blocks();
    draw_exported();
    draw_ended();
    if (end_ != nullptr) draw_rows(rows_top, memory_top);
    draw_fault(top);
    draw_pieces();
    draw_axis();
    return concat(
        "<figure><figcaption>", caption(), "</figcaption><svg role=\"img\" aria-label=\"",
        end_ != nullptr ? concat("The ", side_, " rows over their memory") : "The memory around the finding",
        fmt::format(R"(" viewBox="0 0 {:.1f} {:.1f}">)", kCanvasWidth, y_), canvas_.svg(),
        "</svg></figure>\n");
  }

 private:
  // The bytes of data in each row, if the copy is a linear one that takes the range's padding for data. Its
  // first faulty byte is then the first byte of padding.
  uint64_t data_width(const logs::Range& range) const {
    if (range.pitch == 0 || !range.live() || fault_.empty() || rows_.shape.rows() != 1 ||
        rows_.first != range.address)
      return 0;
    const uint64_t width = fault_.begin - range.address;
    return width < range.pitch && capped_product(width, range.size / range.pitch) == rows_.shape.width ? width
                                                                                                       : 0;
  }

  Range choose_window() const {
    for (const logs::Range* range : ranges_) {
      if (data_width(*range) != 0)
        return Range::of(range->address, capped_product(kZoomedRows / 2, range->pitch)).clipped_to(whole_);
    }
    const Range span = rows_.span();
    if (span.empty()) return whole_;
    const uint64_t focus = fault_.empty() ? span.begin : fault_.begin;
    if (rows_.shape.rows() > kMostRows && rows_.stride() != 0) {
      const uint64_t size = capped_product(kZoomedRows, rows_.stride());
      const uint64_t begin = focus - std::min(focus - span.begin, size / 2);
      return Range::of(begin, size).clipped_to(whole_);
    }
    // An overrun of gigabytes would leave nothing to see of its allocation.
    if (!memory_.empty() && whole_.size() / kMostContext > memory_.size() && memory_.intersects(span)) {
      return around(memory_, capped_product(3, memory_.size())).clipped_to(whole_);
    }
    if (whole_.size() / kMostContext > span.size())
      return around(span, capped_product(2, span.size())).clipped_to(whole_);
    return whole_;
  }

  std::string caption() const {
    if (end_ == nullptr) return "<b>Memory</b> around the call";
    std::string shape = size_text(rows_.shape.width);
    if (rows_.shape.rows() > 1)
      shape = concat(counted(rows_.shape.height, "row"), " of ", shape, ", pitch ", size_text(rows_.pitch));
    if (rows_.shape.depth > 1) shape = concat(counted(rows_.shape.depth, "slice"), " of ", shape);
    return concat("<b>", side_ == "source" ? "Source" : "Destination", "</b> ", shape, " at <code>",
                  hex_text(rows_.first), "</code>",
                  end_->claimed.empty() || end_->claimed == "unified"
                      ? ""
                      : concat(", passed as ", escaped(end_->claimed), " memory"));
  }

  void lane(std::string_view name, double height) {
    canvas_.text("lane", kLeft - 10, y_ + height / 2 + 4, name);
  }

  static std::string tip(const logs::Range& range) {
    return concat(group_text({&range, 1, range.size}), range.live() ? "" : concat(", ", ended_verb(range)));
  }
  static std::string_view style_of(const logs::Range& range) {
    if (!range.live()) return "ended";
    if (range.kind == "reservation") return "reserved";
    if (range.access == "none") return "locked";
    return range.kind == "pinned" || range.kind == "registration" ? "pinned" : "block";
  }

  void draw_overview() {
    constexpr double kHeight = 12;
    constexpr double kFunnel = 22;
    canvas_.show(whole_);
    y_ += 16;
    lane("all of it", kHeight);
    canvas_.text(
        "end note", kLeft + kWidth, y_ - 5,
        concat(short_size(whole_.size()),
               rows_.shape.rows() > 1 ? ", " + counted(rows_.shape.rows(), "row") : "",
               !unlogged_.empty() ? "; the log leaves out " + counted(detail_.ranges_omitted, "range") : ""));
    canvas_.box("host", whole_, y_, kHeight);
    // From the back to the front: reservations, ended ranges, live blocks.
    for (const int layer : {0, 1, 2}) {
      for (const logs::Range* range : ranges_) {
        if ((range->kind == "reservation" ? 0 : range->live() ? 2 : 1) != layer) continue;
        // Where the log leaves out blocks, what looks like a hole may be none.
        const bool unsure = layer == 0 && !unlogged_.empty();
        canvas_.box(concat(unsure ? "host" : style_of(*range), " flat"), extent_of(*range), y_, kHeight);
      }
    }
    canvas_.box("row flat", rows_.span(), y_ + kHeight / 2 - 1, 2);
    const double left = canvas_.x(window_.begin);
    const double right = std::max(canvas_.x(window_.end), left + 2);
    y_ += kHeight;
    canvas_.path("funnel", {{left, y_ - kHeight - 2},
                            {left, y_},
                            {kLeft, y_ + kFunnel},
                            {kLeft + kWidth, y_ + kFunnel},
                            {right, y_},
                            {right, y_ - kHeight - 2}});
    y_ += kFunnel + 4;
  }

  // The parts of `range` that no live block holds.
  std::vector<Range> uncovered(Range range) const {
    std::vector<Range> gaps;
    if (!unlogged_.empty() && !range.contains(fault_.begin)) range.end = std::min(range.end, unlogged_.begin);
    for (const logs::Range* block : ranges_) {
      if (!block->live() || block->kind == "reservation" || !extent_of(*block).intersects(range)) continue;
      if (block->address > range.begin) gaps.push_back({range.begin, block->address});
      range.begin = extent_of(*block).end;
    }
    if (!range.empty()) gaps.push_back(range);
    return gaps;
  }

  void draw_live() {
    const bool reserved = std::ranges::any_of(
        ranges_, [](auto* range) { return range->live() && range->kind == "reservation"; });
    const bool tracked = std::ranges::any_of(ranges_, [](auto* range) { return range->live(); });
    const bool host = end_ != nullptr && (end_->memory == "pageable" || end_->memory == "registration");
    const double height = tracked ? 40 : 26;
    const double baseline = y_ + height / 2 + 4;
    lane("memory", height);
    for (const logs::Range* range : ranges_) {
      if (range->live() && range->kind == "reservation")
        canvas_.box("reserved", extent_of(*range), y_, height, tip(*range));
    }
    for (const Range gap : uncovered(window_)) {
      const auto in_reservation = [&](auto* range) {
        return range->live() && range->kind == "reservation" && extent_of(*range).intersects(gap);
      };
      const auto reservation = std::ranges::find_if(ranges_, in_reservation);
      if (reservation != ranges_.end()) {
        canvas_.label("note halo", gap.clipped_to(extent_of(**reservation)), baseline,
                      {"not mapped", "hole"});
      } else if (!reserved) {
        canvas_.box(host ? "host" : "nothing", gap, y_, height);
        canvas_.label("note", gap, baseline,
                      {host              ? "pageable host memory"
                       : ranges_.empty() ? "memory unknown to memguard"
                       : tracked         ? "outside the allocation"
                                         : "nothing is allocated here now",
                       host ? "pageable" : "outside"});
      }
    }
    for (const logs::Range* range : ranges_) {
      if (range->live() && range->kind != "reservation" && range->kind != "block") draw_block(*range, height);
    }
    canvas_.box("host", unlogged_, y_, height);
    if (!unlogged_.empty()) canvas_.label("note", unlogged_, baseline, {"the log leaves out these blocks"});
    memory_height_ = height;
    y_ += height + 6;
  }

  void draw_block(const logs::Range& range, double height) {
    const Range extent = extent_of(range);
    canvas_.box(style_of(range), extent, y_, height, tip(range), 2);
    if (const uint64_t width = data_width(range)) {
      for (const auto& [number, row] :
           Rows{{width, range.size / range.pitch}, range.address, range.pitch}.within(window_)) {
        const Range padding = Range::of(row.end, range.pitch - width);
        canvas_.box("host", padding, y_ + 1, height - 2, size_text(padding.size()) + " of padding");
        canvas_.label("", row, y_ + height / 2 + 4, {concat("row ", number)});
        canvas_.label("note", padding, y_ + height / 2 + 4, {"padding"});
      }
      return;
    }
    const Range shown = extent.clipped_to(window_);
    if (range.pitch != 0 && !shown.empty() && canvas_.width(Range::of(shown.begin, range.pitch)) >= 6) {
      for (const auto& [number, row] :
           Rows{{range.pitch, range.size / range.pitch}, range.address, range.pitch}.within(window_)) {
        const double at = canvas_.x(row.begin);
        canvas_.path("pitch", {{at, y_ + height - 9}, {at, y_ + height}});
      }
    }
    const std::string size = short_size(range.size);
    const std::string what = range.kind != "mapping"  ? kind_text(range.kind, 1).substr(2)
                             : range.access == "none" ? "no access"
                             : range.access == "read" ? "read-only"
                                                      : "mapped";
    canvas_.label(
        "", extent, y_ + height / 2 + 4,
        {concat(what, ", ", size, range.pitch != 0 ? ", pitch " + size_text(range.pitch) : ""), size});
  }

  void draw_pool_blocks() {
    constexpr double kHeight = 22;
    const auto is_shown = [](const logs::Range* range) { return range->live() && range->kind == "block"; };
    if (std::ranges::none_of(ranges_, is_shown)) return;
    lane("blocks", kHeight);
    for (const logs::Range* range : ranges_) {
      if (!is_shown(range)) continue;
      canvas_.box("block", extent_of(*range), y_, kHeight, tip(*range), 2);
      const std::string size = short_size(range->size);
      const Frame* frame = own_frame(range->made);
      const std::string place = frame != nullptr ? ", " + place_text(*frame, true) : "";
      canvas_.label("", extent_of(*range), y_ + 15, {size + place, size});
    }
    y_ += kHeight + 6;
  }

  void draw_exported() {
    constexpr double kHeight = 22;
    const auto import = std::ranges::find_if(ranges_, [](auto* range) { return range->kind == "import"; });
    if (exported_ == nullptr || import == ranges_.end()) return;
    lane("exporter", kHeight);
    canvas_.box("ended", extent_of(**import), y_, kHeight, tip(*exported_), 2);
    const Frame* frame = own_frame(exported_->ended);
    const std::string fate =
        concat("pid ", *exported_->owner_pid, exported_->live() ? " is gone" : " freed it");
    canvas_.label("", extent_of(**import), y_ + 15,
                  {frame != nullptr ? concat(fate, " at ", place_text(*frame, true)) : fate, fate});
    y_ += kHeight + 6;
  }

  // The latest first, and each in a lane of its own where they overlap.
  void draw_ended() {
    constexpr double kHeight = 22;
    constexpr size_t kMostLanes = 4;
    std::vector<const logs::Range*> ended;
    std::ranges::copy_if(ranges_, std::back_inserter(ended), [&](auto* range) {
      return !range->live() && extent_of(*range).intersects(window_);
    });
    std::ranges::sort(ended, std::greater(), [](auto* range) { return range->serial; });
    for (size_t number = 0; number < kMostLanes && !ended.empty(); ++number) {
      lane(number == 0 ? "earlier" : "before that", kHeight);
      std::vector<Range> taken;
      std::erase_if(ended, [&](const logs::Range* range) {
        const Range extent = extent_of(*range);
        if (std::ranges::any_of(taken, [&](Range other) { return other.intersects(extent); })) return false;
        taken.push_back(extent);
        canvas_.box("ended", extent, y_, kHeight, tip(*range), 2);
        const std::string verb(ended_verb(*range));
        const std::string what =
            concat(kind_text(range->kind, 1).substr(2), ", ", short_size(range->size), ", ", verb);
        const Frame* frame = own_frame(range->ended);
        canvas_.label("", extent, y_ + 15,
                      {frame != nullptr ? concat(what, " at ", place_text(*frame, true)) : what, what, verb});
        return true;
      });
      y_ += kHeight + 6;
    }
  }

  // The bytes past a pool's block or the heap's are there, but are another's.
  bool overruns_a_block() const {
    return !fault_.empty() && std::ranges::any_of(ranges_, [&](const logs::Range* range) {
      return range->live() && (range->kind == "block" || range->kind == "heap") &&
             extent_of(*range).contains(rows_.first) && extent_of(*range).end <= fault_.begin;
    });
  }

  void draw_rows(double top, double memory_top) {
    constexpr double kHeight = 22;
    canvas_.text("lane", kLeft - 10, top + 15, side_ == "source" ? "reads" : "writes");
    const auto rows = rows_.within(window_);
    if (rows.size() > 1) canvas_.box("span", rows_.span(), top + kHeight / 2 - 0.5, 1);
    const bool missing_bytes =
        !fault_.empty() && end_->memory != "registration" && end_->memory != "pageable";
    const bool past_block = overruns_a_block();
    const bool in_blocks = !past_block && (end_->memory == "mapping" || end_->memory == "reservation");
    const std::string_view gap_words = past_block ? " past the block" : " that are not there";
    const double least = rows.size() > kMostRows ? 1 : kThinnest;
    for (const auto& [number, row] : rows) {
      const std::string size = short_size(rows_.shape.width);
      const std::string name = rows_.shape.rows() > 1 ? concat("row ", number) : size;
      canvas_.box("beam", row, top + kHeight,
                  memory_top - top - kHeight + (canvas_.width(row) < 40 ? memory_height_ : 0), {}, least);
      canvas_.box("row", row, top, kHeight, concat(name, " at ", hex_text(row.begin)), least);
      std::vector<Range> gaps = missing_bytes ? uncovered(row) : std::vector<Range>{};
      if (past_block && row.end > fault_.begin) gaps = {{std::max(row.begin, fault_.begin), row.end}};
      // Past an allocation's end every byte is wrong, those in a neighbour most of all.
      if (!in_blocks && !gaps.empty() && gaps[0].begin > row.begin) gaps = {{gaps[0].begin, row.end}};
      for (const Range gap : gaps)
        canvas_.box("row bad", gap, top, kHeight, concat(size_text(gap.size()), gap_words), least);
      if (gaps.size() == 1 && gaps[0] != row) {
        const Range good =
            gaps[0].begin > row.begin ? Range{row.begin, gaps[0].begin} : Range{gaps[0].end, row.end};
        canvas_.label("on", good, top + 15, {short_size(good.size())});
        canvas_.label("on", gaps[0], top + 15,
                      {short_size(gaps[0].size()) + (in_blocks ? " unmapped" : " too many"),
                       short_size(gaps[0].size())});
      } else if (!canvas_.label("on", row, top + 15,
                                {rows_.shape.rows() > 1 ? concat(name, ", ", size) : name, name})) {
        label_beside(row, rows_.stride(), top + 15, name);
      }
    }
  }

  void label_beside(Range thing, uint64_t distance_to_next, double y, const std::string& words) {
    const double at = canvas_.x(thing.begin) + std::max(canvas_.width(thing), kThinnest) + 4;
    const double next =
        canvas_.x(distance_to_next == 0 ? window_.end : capped_sum(thing.begin, distance_to_next));
    if (at + Canvas::room_for(words) <= next) {
      canvas_.text("note halo", at, y, words);
    } else if (next == kLeft + kWidth &&
               canvas_.width(Range::of(window_.begin, distance_to_next)) > 2 * Canvas::room_for(words)) {
      canvas_.text("end note halo", canvas_.x(thing.begin) - 4, y, words);
    }
  }

  void draw_fault(double top) {
    if (fault_.empty() || !window_.contains(fault_.begin)) return;
    const double at = canvas_.x(fault_.begin);
    const bool in_a_row = end_ == nullptr || logs::names_byte(rows_.shape, *end_, fault_.begin);
    const bool on_left = at < kLeft + kWidth * 0.65;
    canvas_.path("fault", {{at, top + 2}, {at, y_ - 4}});
    canvas_.text(
        on_left ? "fault" : "end fault", at + (on_left ? 6 : -6), top + 12,
        (in_a_row ? "first faulty byte, " : "first hole between the rows, ") + hex_text(fault_.begin));
  }

  void draw_pieces() {
    constexpr double kHeight = 18;
    if (end_ == nullptr) return;
    std::vector<std::pair<size_t, Rows>> pieces;
    for (size_t i = 0; i < detail_.pieces.size(); ++i) {
      const logs::Piece& piece = detail_.pieces[i];
      const std::optional<uint64_t>& first = side_ == "source" ? piece.source : piece.destination;
      if (first) pieces.emplace_back(i, Rows{piece.shape, *first, rows_.pitch, rows_.slice_pitch});
    }
    if (pieces.empty()) return;
    lane("sent as", kHeight);
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [index, rows] = pieces[i];
      const std::string& step = detail_.pieces[index].step;
      const std::string name = concat(step == "strided" ? "kernel" : step, ' ', index + 1);
      const std::string about =
          concat(name, ": ", rows.shape.rows() > 1 ? counted(rows.shape.rows(), "row") + " of " : "",
                 size_text(rows.shape.width));
      canvas_.box("piece", rows.span(), y_, kHeight, about, kThinnest);
      if (!rows.span().intersects(window_) ||
          canvas_.label("on", rows.span(), y_ + 13, {about, name, concat(index + 1)}))
        continue;
      label_beside(rows.span(),
                   i + 1 < pieces.size() ? pieces[i + 1].second.first - rows.first : rows_.stride(), y_ + 13,
                   name);
    }
    y_ += kHeight + 6;
  }

  void draw_axis() {
    const auto reservation =
        std::ranges::find_if(ranges_, [](auto* range) { return range->kind == "reservation"; });
    const uint64_t origin =
        std::min(reservation != ranges_.end() ? (*reservation)->address : whole_.begin, window_.begin);
    std::vector<uint64_t> marks = {window_.begin, window_.end};
    for (const logs::Range* range : ranges_)
      marks.insert(marks.end(), {range->address, extent_of(*range).end});
    canvas_.path("axis", {{kLeft, y_}, {kLeft + kWidth, y_}});
    std::vector<std::pair<double, double>> taken;
    for (const uint64_t mark : marks) {
      if (mark < window_.begin || mark > window_.end) continue;
      const std::string words = mark == origin ? hex_text(origin) : '+' + short_size(mark - origin);
      const double at = canvas_.x(mark);
      const double room = Canvas::room_for(words);
      const double left = mark == window_.begin ? at : mark == window_.end ? at - room : at - room / 2;
      if (std::ranges::any_of(taken,
                              [&](auto other) { return left < other.second && other.first < left + room; }))
        continue;
      taken.emplace_back(left, left + room);
      canvas_.path("axis", {{at, y_}, {at, y_ + 5}});
      canvas_.text(mark == window_.begin ? "note"
                   : mark == window_.end ? "end note"
                                         : "middle note",
                   at, y_ + 17, words);
    }
    y_ += 22;
  }

  const logs::Detail& detail_;
  const logs::End* end_;
  std::string_view side_;
  Rows rows_;
  std::vector<const logs::Range*> ranges_;  // by address
  Range memory_;                            // from the first range to the last
  const logs::Range* exported_ = nullptr;
  Range fault_;
  Range unlogged_;  // what looks like a hole here may be none
  Range whole_;
  Range window_;
  Canvas canvas_;
  double y_ = 2;
  double memory_height_ = 0;
};

}  // namespace

const std::string_view kDrawingPatterns =
    R"svg(<svg class="patterns" aria-hidden="true"><defs><pattern id="hatch" width="7" height="7" )svg"
    R"svg(patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><path d="M1 0V7"/></pattern></defs></svg>)svg";

std::string copy_drawings(const logs::Detail& detail) {
  if (!detail.transfer) return Drawing(detail, nullptr, "").figure();
  const auto draw = [&](const logs::End& end, std::string_view side) {
    return end.memory == "array" ? std::string() : Drawing(detail, &end, side).figure();
  };
  return (detail.transfer->source ? draw(*detail.transfer->source, "source") : "") +
         draw(detail.transfer->destination, "destination");
}

}  // namespace memguard::command
