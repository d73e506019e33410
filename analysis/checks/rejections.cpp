// The checks for transfers that a runtime rejects although their bytes may all be there.
#include "analysis/checks/checks.h"

namespace memguard::check {
namespace {

using What = Place::What;

Verdict about(const Subject& subject, Side side, Rule rule, Cause cause) {
  return {rule, cause, side, bounds_of(subject.transfer[side], subject.transfer.extent).first.saturated(),
          subject.places()[side].record};
}

Verdict last_resort(Verdict verdict) {
  verdict.weight = Verdict::Weight::last_resort;
  return verdict;
}

std::optional<Address> without_right(const Subject& subject, Side side, int device) {
  const std::optional<Rows> rows = rows_of(subject.transfer, side);
  if (!rows || device == kNoDevice) return std::nullopt;
  return first_without_right(subject.table.view(), *rows, access_of(side), mask_of(device));
}

bool all_fresh(const Table::View& table, const Rows& rows) {
  for (Address at = rows.span().begin; at < rows.span().end;) {
    const Record* record = table.live_at(at);
    if (record == nullptr || !table.is_fresh(*record)) return false;
    at = rows.next_byte(record->range().end);
  }
  return true;
}

bool holds_device_pointer(const Subject& subject, Address address) {
  const std::optional<Address> value = subject.outside.pointer_at(address);
  if (!value) return false;
  const Table::View table = subject.table.view();
  const Record* target = table.at(*value);
  return target != nullptr ? !is_host(target->kind) : table.reservation_at(*value) != nullptr;
}

Address next_live(const Table::View& table, Address address) {
  RangeIndex::Cursor cursor = table.seek(address);
  while (cursor && ((*cursor).flags & flag::kLive) == 0) cursor.advance();
  return cursor ? (*cursor).range.begin : kLastAddress;
}

// Staging needs only that each device can reach its own side.
Found unreachable(const Subject& subject) {
  const Places& places = subject.places();
  const DeviceMask out_of_reach = subject.outside.out_of_reach(subject.transfer);
  for (const Side side : kSides) {
    const int device = places[side].what == What::device ? places[side].device : kNoDevice;
    if (device != kNoDevice && (out_of_reach & mask_of(device)) != 0 && !without_right(subject, side, device))
      return about(subject, side, Rule::peer_unreachable, Cause::out_of_reach);
  }
  if (!between_devices(places)) return std::nullopt;
  bool lacks_peer_rights = false;
  for (const Side side : kSides) {
    if (without_right(subject, side, places[side].device)) return std::nullopt;
    lacks_peer_rights = lacks_peer_rights || without_right(subject, side, places[other(side)].device);
  }
  const Verdict verdict = about(subject, Side::source, Rule::peer_unreachable, Cause::no_peer_path);
  return lacks_peer_rights ? verdict : last_resort(verdict);
}

}  // namespace

Found bad_pitch(const Subject& subject, Side side) {
  const Transfer& transfer = subject.transfer;
  const auto* library = subject.operation.as<LibraryCopy>();
  if (library != nullptr && library->strides_below_one) return Verdict{Rule::bad_pitch, Cause::unexplained};
  if (!subject.use.has(side) || !transfer.addresses(side)) return std::nullopt;
  const Endpoint& endpoint = transfer[side];
  const Extent& extent = transfer.extent;
  const auto found = [&](Rule rule, Cause cause) {
    Verdict verdict = about(subject, side, rule, cause);
    verdict.weight = Verdict::Weight::sole;
    return verdict;
  };
  if (row_exceeds_pitch(endpoint, extent)) return found(Rule::bad_pitch, Cause::row_exceeds_pitch);
  const Size element = std::max<Size>(transfer.fill.element, 1);
  if (endpoint.base % element != 0) return found(Rule::driver_error, Cause::misaligned_fill);
  if (!extent.linear() && endpoint.pitch % element != 0)
    return found(Rule::bad_pitch, Cause::misaligned_fill);
  if (!rows_exceed_slice(endpoint, extent)) return std::nullopt;
  const Verdict verdict = found(Rule::bad_pitch, Cause::rows_exceed_slice);
  return extent.depth == 1 ? last_resort(verdict) : verdict;
}

// What could not be refused beforehand, because the table alone could not be sure of it.
Found leaves_range(const Subject& subject, Side side) {
  const std::optional<Rows> rows = rows_of(subject.transfer, side);
  if (!rows) return std::nullopt;
  const Address first = rows->span().begin;
  const bool nowhere = subject.places()[side].what == What::nowhere;
  const Table::View table = subject.table.view();
  if (nowhere) {
    const std::vector<Record> ended = table.ended_in(Range::of(first, 1), 1);
    if (!ended.empty() && ended[0].kind != Kind::registration)
      return Verdict{Rule::use_after_free, Cause::freed, side, first, ended[0]};
    return Verdict{Rule::out_of_bounds, Cause::nowhere, side, first};
  }
  const Record* owner = table.live_at(subject.transfer[side].base);
  if (owner == nullptr || owner->kind == Kind::mapping || owner->kind == Kind::registration ||
      owner->range().contains(rows->span()) || table.reservation_at(first) != nullptr) {
    return std::nullopt;
  }
  return Verdict{Rule::out_of_bounds, Cause::past_allocation, side, rows->next_byte(owner->range().end),
                 *owner};
}

Found leaves_variable(const Subject& subject, Side side) {
  const LibraryCopy& copy = *subject.operation.as<LibraryCopy>();
  if (!copy.variable || side != copy.side || copy.part.end <= copy.variable->size) return std::nullopt;
  return Verdict{Rule::out_of_bounds, Cause::past_allocation, side,
                 copy.variable->address + std::max(copy.variable->size, copy.part.begin), copy.variable};
}

Found wrong_label(const Subject& subject, Side side) {
  const Transfer& transfer = subject.transfer;
  const std::optional<Rows> rows = rows_of(transfer, side);
  if (!rows || transfer[side].claim != Claim::device || subject.places()[side].what != What::pageable)
    return std::nullopt;
  const bool usable = !subject.outside.first_without(access_of(side), *rows, rows->span());
  const Place& far = subject.places()[other(side)];
  const bool slot = holds_device_pointer(subject, rows->span().begin);

  Verdict verdict =
      about(subject, side, Rule::wrong_memory, slot ? Cause::pointer_slot : Cause::host_named_device);
  verdict.repairable = usable && !transfer.is_fill() && !(slot && side == Side::destination);
  if (transfer[other(side)].claim != Claim::host || transfer.is_fill() ||
      (far.what != What::device && far.what != What::managed)) {
    return verdict;
  }
  const bool fresh = far.record && all_fresh(subject.table.view(), Rows(transfer, other(side)));
  // A scalar that holds 0, -1 or `true` looks just like a blank buffer.
  constexpr Size kLargestScalar = 8;
  const bool nothing_to_lose = side == Side::source
                                   ? fresh
                                   : !fresh && usable && transfer.extent.bytes() > kLargestScalar &&
                                         subject.outside.all_bytes_equal(*rows);
  verdict.rule = nothing_to_lose && usable ? Rule::wrong_direction : Rule::swapped_arguments;
  verdict.cause = Cause::labelled_backwards;
  verdict.owner = far.record;
  verdict.repairable = usable;
  return verdict;
}

Found split_registration(const Subject& subject, Side side) {
  const std::optional<Rows> rows = rows_of(subject.transfer, side);
  const std::optional<Record> start = copy_of(subject.table.view().live_at(subject.transfer[side].base));
  if (!rows || !start || start->kind != Kind::registration || start->range().contains(rows->span()) ||
      stale_part_under(subject.table.view(), subject.transfer, side) != nullptr)
    return std::nullopt;
  Verdict verdict{Rule::split_registration, Cause::leaves_registration, side, start->range().end, start};
  for (Address at = rows->span().begin; at < rows->span().end;) {
    const std::optional<Record> here = copy_of(subject.table.view().live_at(at));
    if (here && !is_host(here->kind))
      return Verdict{Rule::out_of_bounds, Cause::host_unreadable, side, at, start};
    const Range part{at, here ? here->range().end : next_live(subject.table.view(), at)};
    if (!here) {
      if (const auto absent = subject.outside.first_without(Access::read, *rows, part))
        return Verdict{Rule::out_of_bounds, Cause::host_unreadable, side, *absent, start};
      if (side == Side::destination && verdict.repairable)
        verdict = {Rule::split_registration, Cause::writes_past_registration, side, at, start, false};
    }
    at = rows->next_byte(part.end);
  }
  return verdict;
}

Found peer_unreachable(const Subject& subject, Side side) {
  return side == Side::source && subject.use.has(side) ? unreachable(subject) : std::nullopt;
}

Found no_right_here(const Subject& subject, Side side) {
  const std::optional<Address> address =
      without_right(subject, side, subject.outside.device_of(subject.transfer.stream));
  if (!address || unreachable(subject)) return std::nullopt;
  const std::optional<Record> mapping = copy_of(subject.table.view().live_at(*address));
  return last_resort({Rule::no_access, Cause::no_right_here, side, *address, mapping});
}

Found sparse_span(const Subject& subject, Side side) {
  const Transfer& transfer = subject.transfer;
  const std::optional<Rows> rows = rows_of(transfer, side);
  if (!rows) return std::nullopt;
  const std::optional<Record>& first = subject.places()[side].record;
  if (!first || first->kind != Kind::mapping) return std::nullopt;
  const Address base = transfer[side].base;
  const Range span = rows->span();
  const bool one_mapping = subject.vendor.span_rule == SpanRule::one_mapping;
  // HIP lets only its 1D copy calls cross mappings: not a fill, and not the single row of a 2D call.
  const bool may_cross = !one_mapping || (!transfer.is_fill() && transfer[side].pitch == 0);
  if (transfer.extent.linear() && base == span.begin && may_cross) return std::nullopt;
  const auto verdict = [&](Cause cause, Address address) {
    return Verdict{Rule::sparse_span, cause, side, address, first};
  };
  const Table::View table = subject.table.view();
  const Record* at_base = table.live_at(base);
  if (at_base == nullptr || at_base->access() < access_of(side)) return verdict(Cause::base_in_hole, base);

  Runs runs(table, access_of(side), span.end);
  const Address from_base = runs.end_from(base, true);
  if (from_base < (one_mapping ? span.end : base + span.size()))
    return verdict(Cause::hole_in_span, from_base);
  if (one_mapping && at_base->range().end < span.end)
    return verdict(Cause::across_mappings, at_base->range().end);
  // Under capture HIP counts the padding after a fill's last row too.
  if (one_mapping && transfer.is_fill() &&
      (Checked(transfer[side].pitch) * transfer.extent.height).saturated() > at_base->size)
    return last_resort(verdict(Cause::across_mappings, at_base->range().end));
  // No measured driver minds a hole between offset rows, but one that did could be helped the same way.
  const Address from_first = runs.end_from(span.begin, true);
  if (from_first >= span.end) return std::nullopt;
  return last_resort(verdict(Cause::hole_in_span, from_first));
}

Found unsupported_batch(const Subject& subject, Side) {
  constexpr Handle kLegacyStream = 1;
  if (!subject.vendor.batches_need_own_stream || &subject.use != subject.operation.uses.data())
    return std::nullopt;
  if (subject.status == kNotInCapture && subject.operation.when == When::captured)
    return Verdict{Rule::batch_unsupported, Cause::batch_under_capture};
  // The driver rejects a null handle even where it means the thread's own stream.
  if (subject.status == kInvalidArgument && subject.transfer.stream.handle <= kLegacyStream)
    return Verdict{Rule::batch_unsupported, Cause::batch_on_legacy_stream};
  return std::nullopt;
}

}  // namespace memguard::check
