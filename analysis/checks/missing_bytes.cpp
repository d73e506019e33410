// out-of-bounds, unmapped, no-access and use-after-free.
#include "analysis/checks/checks.h"

namespace memguard {
namespace {

// The allocation whose alignment padding holds `address`. No other memory can begin there, and whatever was
// freed there is older than this allocation and less likely to be meant.
const Record* padded_up_to(const Table::View& table, Address address) {
  constexpr Size kAlignment = 256;
  const Record* record = table.live_at(address - address % kAlignment);
  const bool padded = record != nullptr && (record->kind == Kind::plain || record->kind == Kind::pitched ||
                                            record->kind == Kind::pool);
  return padded ? record : nullptr;
}

// `address` is the first named byte that no usable mapping holds.
Verdict missing_from_reservation(const Table::View& table, const Rows& rows, Side side, Address address) {
  const Record* here = table.at(address);
  if (here != nullptr && here->live() && here->kind == Kind::mapping) {
    return {Rule::no_access, Cause::no_right, side, address, *here};
  }
  if (const Record* reservation = table.reservation_at(address)) {
    return {Rule::unmapped, Cause::hole, side, address, here != nullptr ? *here : *reservation};
  }
  const Record* start = table.reservation_at(rows.span().begin);
  return {Rule::out_of_bounds, Cause::past_reservation, side, address,
          copy_of(start != nullptr ? start : table.at(rows.span().begin))};
}

}  // namespace

Found missing_bytes(const Table::View& table, const Transfer& transfer, Side side, Survey* found) {
  const Endpoint& endpoint = transfer[side];
  // Rows that run into each other name no definite bytes, and every runtime rejects them.
  if (transfer.extent.empty() || !transfer.addresses(side) || !is_ordered(endpoint, transfer.extent))
    return std::nullopt;
  const Bounds bounds = bounds_of(endpoint, transfer.extent);
  const Address first = bounds.first.saturated();
  if (first < kNullPageEnd ||
      (endpoint.base == 0 && table.at(first) == nullptr && endpoint.claim == Claim::device)) {
    return Verdict{Rule::out_of_bounds, Cause::null_pointer, side, first};
  }
  if (bounds.end.overflowed()) {
    return Verdict{Rule::out_of_bounds, Cause::size_overflow, side, endpoint.base,
                   copy_of(table.live_at(endpoint.base))};
  }

  const Rows rows(transfer, side);
  const Record* start = table.at(first);
  if (start != nullptr && start->live() && start->kind != Kind::mapping) {
    if (!is_allocation(start->kind) || start->range().contains(rows.span())) return std::nullopt;
    return Verdict{Rule::out_of_bounds, Cause::past_allocation, side, rows.next_byte(start->range().end),
                   *start};
  }
  if ((start != nullptr && start->live()) || table.reservation_at(first) != nullptr) {
    const Survey under = survey(table, rows, access_of(side));
    if (found != nullptr) *found = under;
    if (!under.first_missing) return std::nullopt;
    return missing_from_reservation(table, rows, side, *under.first_missing);
  }

  const Record* at_base = table.live_at(endpoint.base);
  if (at_base != nullptr && is_allocation(at_base->kind))
    return Verdict{Rule::out_of_bounds, Cause::past_allocation, side, first, *at_base};
  if (const Record* reservation = table.reservation_at(endpoint.base)) {
    return Verdict{Rule::out_of_bounds, Cause::past_reservation, side, first, *reservation};
  }
  if (start != nullptr) {
    if (const Record* padded = padded_up_to(table, first))
      return Verdict{Rule::out_of_bounds, Cause::past_allocation, side, first, *padded};
    return Verdict{Rule::use_after_free, Cause::freed, side, first, *start};
  }
  const RangeIndex::Cursor cursor = table.seek(first);
  if (cursor && (*cursor).range.contains(first) && endpoint.claim != Claim::device)
    return std::nullopt;  // pageable
  return Verdict{Rule::out_of_bounds, Cause::nowhere, side, first};
}

Found check::missing_bytes(const Subject& subject, Side side) {
  if (!subject.use.has(side) || subject.use.pointer) return std::nullopt;
  Found verdict = memguard::missing_bytes(subject.table.view(), subject.transfer, side, &subject.under[side]);
  // Memory that a graph allocates for itself is in no range until it runs.
  if (verdict && verdict->cause == Cause::nowhere && subject.operation.when != When::now) return std::nullopt;
  return verdict;
}

Found check::outside_heap_block(const Subject& subject, Side side) {
  const bool on_host =
      subject.use.has(side) && !subject.use.pointer && subject.transfer[side].claim != Claim::device;
  const std::optional<Rows> rows = on_host ? rows_of(subject.transfer, side) : std::nullopt;
  if (!rows) return std::nullopt;
  const Range span = rows->span();
  const auto holds_all = [&](const std::optional<Record>& block) {
    return !block || (block->live() && block->range().contains(span));
  };
  // A registration may be meant for the block's neighbours too.
  if (holds_all(subject.outside.heap_block(span.begin, false)) ||
      subject.table.view().live_at(span.begin) != nullptr)
    return std::nullopt;
  const std::optional<Record> block = subject.outside.heap_block(span.begin, true);
  if (!block || holds_all(block)) return std::nullopt;
  if (!block->live()) return Verdict{Rule::use_after_free, Cause::heap_freed, side, span.begin, block};
  return Verdict{Rule::out_of_bounds, Cause::past_heap_block, side, rows->next_byte(block->range().end),
                 block};
}

}  // namespace memguard
