// The checks for transfers that would succeed with wrong data, or crash though every byte is there.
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

Found check::ignored_pitch(const Subject& subject, Side side) {
  if (side != Side::destination || !subject.use.has(side)) return std::nullopt;
  const Transfer& transfer = subject.transfer;
  const Table::View table = subject.table.view();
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

Found overlapping(const Table::View& table, const Transfer& transfer) {
  const std::optional<Rows> source = rows_of(transfer, Side::source);
  const std::optional<Rows> destination = rows_of(transfer, Side::destination);
  if (!source || !destination || *source == *destination || !source->intersects(*destination))
    return std::nullopt;
  const Address later = std::max(source->span().begin, destination->span().begin);
  return Verdict{Rule::overlap, Cause::intersects, Side::destination, later, copy_of(table.live_at(later))};
}

Found check::overlap(const Subject& subject, Side side) {
  return side == Side::destination ? overlapping(subject.table.view(), subject.transfer) : std::nullopt;
}

// What starts in pageable memory the CPU copies, to its end.
const Unmap* stale_part_under(const Table::View& table, const Transfer& transfer, Side side) {
  const std::optional<Rows> rows = table.stale_parts().empty() ? std::nullopt : rows_of(transfer, side);
  const Record* start = rows ? table.live_at(transfer[side].base) : nullptr;
  if (start == nullptr || start->kind != Kind::registration) return nullptr;
  for (const Unmap& part : table.stale_parts()) {
    if (rows->touches(part.range)) return &part;
  }
  return nullptr;
}

Found check::stale_registration(const Subject& subject, Side side) {
  Verdict verdict{Rule::stale_registration, Cause::pages_replaced, side};
  {
    const Table::View table = subject.table.view();
    const Unmap* part = stale_part_under(table, subject.transfer, side);
    if (part == nullptr) return std::nullopt;
    verdict.address = Rows(subject.transfer, side).next_byte(part->range.begin);
    verdict.owner = copy_of(table.live_at(verdict.address));
    // The driver rejects what leaves the registration in which it starts.
    verdict.fails =
        !table.live_at(subject.transfer[side].base)->range().contains(Rows(subject.transfer, side).span());
  }
  const Rows rows(subject.transfer, side);
  if (subject.outside.first_without(access_of(side), rows, rows.span())) {
    verdict.cause = Cause::pages_gone;
  }
  verdict.repairable = verdict.cause == Cause::pages_replaced && !subject.transfer.is_fill();
  return verdict;
}

// A runtime tells host from device by the base pointer. One in a hole passes for host memory, and the CPU
// faults on it.
Found check::base_taken_for_host(const Subject& subject, Side side) {
  const Endpoint& endpoint = subject.transfer[side];
  const std::optional<Rows> rows = rows_of(subject.transfer, side);
  if (!rows || endpoint.claim == Claim::device || endpoint.offset == Offset{}) return std::nullopt;
  const Table::View table = subject.table.view();
  const Record* first = table.live_at(rows->span().begin);
  if (table.live_at(endpoint.base) != nullptr || first == nullptr || first->kind != Kind::mapping)
    return std::nullopt;
  return Verdict{Rule::sparse_span, Cause::base_in_hole, side, endpoint.base, *first, true, true};
}

Found check::orphaned_import(const Subject& subject, Side side) {
  const Address base = subject.transfer[side].base;
  if (!subject.use.has(side) || !subject.transfer.addresses(side) || !subject.table.may_hold(base) ||
      (subject.table.sight(base).entry.flags & flag::kImported) == 0)
    return std::nullopt;
  const std::optional<Record>& import = subject.places()[side].record;
  const std::optional<Cause> cause = import ? subject.outside.orphaned(*import) : std::nullopt;
  return cause ? Found({Rule::ipc_orphan, *cause, side, base, import}) : std::nullopt;
}

Found check::staging_asked_for(const Subject& subject, Side side) {
  if (side != Side::source || !subject.stages_peers || !subject.use.has(side) ||
      !between_devices(subject.places()))
    return std::nullopt;
  return Verdict{Rule::peer_unreachable, Cause::staging_asked_for, side};
}

}  // namespace memguard
