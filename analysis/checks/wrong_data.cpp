// overlap and pitch-ignored, and the one sparse-span that cannot wait for the driver's answer.
#include "analysis/checks/checks.h"

namespace memguard {
namespace {

// The padded allocation whose rows a linear copy would fill exactly, were there no padding.
const Record* padded_under(const Table::View& table, const Transfer& transfer, Side side) {
  const Endpoint& endpoint = transfer[side];
  if (transfer.is_fill() || !transfer.extent.linear() || !endpoint.addressed() || endpoint.offset != Offset{})
    return nullptr;
  const Record* record = table.live_at(endpoint.base);
  const bool fits = record != nullptr && record->padded() && record->address == endpoint.base &&
                    transfer.extent.width == record->size / record->pitch * record->width;
  return fits ? record : nullptr;
}

}  // namespace

std::optional<Verdict> ignored_pitch(const Table::View& table, const Transfer& transfer) {
  const Record* source = padded_under(table, transfer, Side::source);
  const Record* destination = padded_under(table, transfer, Side::destination);
  if (source == nullptr && destination == nullptr) return std::nullopt;
  const Record& record = source != nullptr ? *source : *destination;
  const bool one_shape = source == nullptr || destination == nullptr || source->width == destination->width;
  return Verdict{.rule = Rule::pitch_ignored,
                 .cause = Cause::linear_over_padding,
                 .side = source != nullptr ? Side::source : Side::destination,
                 .address = record.address + record.width,
                 .owner = record,
                 .repairable = one_shape && transfer.source.addressed() && transfer.destination.addressed()};
}

Transfer with_pitch(const Table::View& table, const Transfer& transfer) {
  Transfer pitched = part_of(transfer, {}, transfer.extent);
  const BothSides<const Record*> padded{padded_under(table, transfer, Side::source),
                                        padded_under(table, transfer, Side::destination)};
  const Record* shape = padded.source != nullptr ? padded.source : padded.destination;
  if (shape == nullptr) return transfer;
  pitched.extent = {shape->width, shape->size / shape->pitch};
  for (const Side side : kSides) {
    pitched[side].pitch = padded[side] != nullptr ? padded[side]->pitch : shape->width;
    pitched[side].slice_rows = 0;
  }
  return pitched;
}

std::optional<Verdict> overlapping(const Table::View& table, const Transfer& transfer) {
  const std::optional<Rows> source = rows_of(transfer, Side::source);
  const std::optional<Rows> destination = rows_of(transfer, Side::destination);
  if (!source || !destination || *source == *destination || !source->intersects(*destination))
    return std::nullopt;
  const Address later = std::max(source->span().begin, destination->span().begin);
  const Record* owner = table.live_at(later);
  return Verdict{Rule::overlap, Cause::intersects, Side::destination, later,
                 owner != nullptr ? std::optional(*owner) : std::nullopt};
}

// A runtime tells host from device by the base pointer. One in a hole passes for host memory, and the CPU
// faults on it.
std::optional<Verdict> base_taken_for_host(const Table::View& table, const Transfer& transfer) {
  for (const Side side : kSides) {
    const Endpoint& endpoint = transfer[side];
    if (endpoint.claim == Claim::device || endpoint.offset == Offset{} ||
        table.live_at(endpoint.base) != nullptr)
      continue;
    const std::optional<Rows> rows = rows_of(transfer, side);
    const Record* first = rows ? table.live_at(rows->span().begin) : nullptr;
    if (first != nullptr && first->kind == Kind::mapping)
      return Verdict{Rule::sparse_span, Cause::base_in_hole, side, endpoint.base, *first};
  }
  return std::nullopt;
}

}  // namespace memguard
