// Puts a verdict on a copy or fill into words, with every number.
#include "analysis/core/log/format.h"
#include "analysis/core/text/text.h"
#include "analysis/explain/words/block_words.h"
#include "analysis/explain/words/parts.h"

namespace memguard {
namespace {

constexpr size_t kMostEndedForSide = 8;
constexpr size_t kMostPieces = 64;

std::string end_text(const Endpoint& endpoint, const Extent& extent, const Place& place) {
  // In the order of Place::What. Where that says nothing, the call's own word is used.
  constexpr std::array<std::string_view, 7> kPlaces = {
      "", "", "pageable host memory", "pinned host memory", "managed memory", "device", ""};
  std::string_view what = kPlaces[static_cast<size_t>(place.what)];
  if (what.empty()) what = endpoint.claim == Claim::unified ? "address" : name(endpoint.claim);
  if (place.what == Place::What::pinned && place.record && place.record->kind == Kind::registration)
    what = "registered host memory";
  std::string text = concat(what, ' ', hex_text(endpoint.base));
  const Offset& offset = endpoint.offset;
  if (offset != Offset{}) {
    text += " at x " + std::to_string(offset.x) + ", y " + std::to_string(offset.y);
    if (offset.z != 0) text += ", z " + std::to_string(offset.z);
  }
  if (!endpoint.addressed()) return text;
  if (!extent.linear() || offset.y != 0 || offset.z != 0) text += ", pitch " + size_text(endpoint.pitch);
  if (extent.depth > 1 || offset.z != 0) text += ", " + count_text(endpoint.slice_rows, "row") + " a slice";
  return text;
}

std::string extent_text(const Extent& extent) {
  std::string text = size_text(extent.width);
  if (!extent.linear()) text = count_text(extent.height, "row") + " of " + text;
  return extent.depth > 1 ? count_text(extent.depth, "slice") + " of " + text : text;
}

std::string_view memory_name(const Place& place) {
  if (place.record) return name(place.record->kind);
  return place.what == Place::What::pageable ? "pageable"
         : place.what == Place::What::array  ? "array"
                                             : "unknown";
}

void attach_surroundings(Finding& finding, const Table::View& table, Range span, const Record* reservation,
                         Side side) {
  if (reservation != nullptr) finding.attach(*reservation, side);
  size_t attached = 0;
  const auto attach_live = [&](Range part) {
    if (part.empty()) return;
    each_live_in(table, part, [&](const Table::Entry& entry) {
      if (++attached <= kMostRangesForSide) return finding.attach(table.record(entry), side);
      ++finding.ranges_omitted;
    });
  };
  attach_live(span);
  if (reservation != nullptr) {
    attach_live({span.end, reservation->range().end});
    attach_live({reservation->address, span.begin});
  }
  for (const Record& ended : table.ended_in(span, kMostEndedForSide)) finding.attach(ended, side);
}

void draw_side(Finding& finding, const Table::View& table, const Transfer& transfer, const Verdict& verdict,
               Side side) {
  if (!transfer.addresses(side)) return;
  const std::optional<Rows> rows = rows_of(transfer, side);
  const Range span = rows ? rows->span() : Range::of(transfer[side].base, 1);
  const Record* reservation = table.reservation_at(span.begin);
  if (reservation == nullptr) reservation = table.reservation_at(transfer[side].base);
  attach_surroundings(finding, table, span, reservation, side);
  if (verdict.owner && verdict.owner->kind == Kind::block) {
    if (rows && side == verdict.side) explain_rows_in_pool(finding, table, *verdict.owner, *rows, side);
    return;
  }
  if (reservation != nullptr) finding.cite(*reservation, side);
  // Who made a tensor says more than who made its pool.
  if (const std::optional<Record> block = table.block_at(span.begin); block && block->live())
    finding.cite(*block, side);
  if (!rows) return;

  const std::string label = std::string(name(side)) + "  ";
  if (reservation != nullptr) {
    finding.say(label + reservation_picture(table, reservation->range(), *rows, side));
  } else if (side == verdict.side && verdict.owner && verdict.owner->live() &&
             verdict.owner->address <= span.begin && verdict.owner->range().end < span.end) {
    finding.say(label + allocation_picture(*verdict.owner, *rows, side));
  }
}

void blame_earlier_failure(Finding& finding, const Table::View& table, const Verdict& verdict) {
  for (auto failure = table.failures().rbegin(); failure != table.failures().rend(); ++failure) {
    const bool here = failure->range.begin != 0 && failure->range.contains(verdict.address);
    const bool gave_no_pointer = failure->range.begin == 0 && failure->kind != Kind::handle;
    if ((verdict.cause == Cause::null_pointer && gave_no_pointer) ||
        (verdict.cause == Cause::hole && here && !failure->setting_access) ||
        (verdict.cause == Cause::no_right && here && failure->setting_access)) {
      return finding.blame(*failure);
    }
  }
}

}  // namespace

std::string transfer_text(const Transfer& transfer, const Places& places) {
  const Extent& extent = transfer.extent;
  const std::string text = extent_text(extent);
  const std::string destination = end_text(transfer.destination, extent, places.destination);
  if (transfer.is_fill()) return text + " to fill in " + destination;
  const std::string source = end_text(transfer.source, extent, places.source);
  return text + " from " + source + (source.find(',') == std::string::npos ? " to " : ", to ") + destination;
}

void explain_transfer(Finding& finding, const Table::View& table, const Transfer& transfer,
                      const Places& places, const Verdict& verdict, std::optional<Side> only) {
  finding.transfer = transfer;
  finding.memory = {memory_name(places.source), memory_name(places.destination)};
  if (verdict.address != 0 || verdict.cause == Cause::null_pointer) finding.address = verdict.address;
  finding.say(only ? extent_text(transfer.extent) + " at " +
                         end_text(transfer[*only], transfer.extent, places[*only])
                   : transfer_text(transfer, places));
  const std::string cause = cause_text(table, transfer, places, verdict);
  for (const std::string_view line : split(cause, '\n')) {
    if (!line.empty()) finding.say(std::string(line));
  }
  for (const Side side : kSides) {
    if (only.value_or(side) == side) draw_side(finding, table, transfer, verdict, side);
  }

  if (verdict.owner) {
    // The owner of a verdict on labels is the device side, whichever side was mislabelled.
    finding.cite(*verdict.owner,
                 verdict.cause == Cause::labelled_backwards ? other(verdict.side) : verdict.side);
  }
  const Record* nearest = verdict.cause == Cause::nowhere ? table.nearest(verdict.address) : nullptr;
  if (nearest != nullptr) finding.cite(*nearest, verdict.side);
  for (const Side side : kSides) {
    const bool both_matter =
        verdict.rule == Rule::driver_error || verdict.rule == Rule::peer_unreachable || !verdict.owner;
    if (both_matter && nearest == nullptr && places[side].record) finding.cite(*places[side].record, side);
  }
  blame_earlier_failure(finding, table, verdict);
}

std::string explain_plan(Finding& finding, const Plan& plan) {
  const std::vector<Step>& steps = plan.steps;
  finding.piece_count = steps.size();
  finding.pieces.assign(steps.begin(),
                        steps.begin() + static_cast<ptrdiff_t>(std::min(steps.size(), kMostPieces)));
  const auto kernels = static_cast<size_t>(
      std::count_if(steps.begin(), steps.end(), [](const Step& step) { return step.strided; }));
  const bool fill = !steps.empty() && steps[0].transfer.is_fill();

  std::string text = "Sent as ";
  if (kernels != 0)
    text += count_text(kernels, "strided-copy kernel") + (kernels < steps.size() ? " and " : "");
  if (kernels == 0 || kernels < steps.size()) {
    text += fill ? count_text(steps.size() - kernels, "fill")
                 : count_text(steps.size() - kernels, "copy", "copies");
  }
  if (plan.staging != Staging::none) {
    text += " through " + size_text(plan.scratch_bytes) +
            (plan.staging == Staging::through_host ? " of pinned host memory" : " of scratch memory");
  }
  return text + '.';
}

}  // namespace memguard
