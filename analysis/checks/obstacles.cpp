// The rules for calls that a runtime rejects although their bytes may all be there.
#include "analysis/checks/checks.h"

namespace memguard {
namespace {

using What = Place::What;

// One function for each rule.
class Inquiry {
 public:
  Inquiry(const Table::View& table, const Transfer& transfer, const Circumstances& circumstances,
          const HostMemory& host)
      : table_(table),
        transfer_(transfer),
        circumstances_(circumstances),
        places_(circumstances.places),
        host_(host) {}

  std::optional<Verdict> bad_pitch(Side side) const {
    if (!transfer_.addresses(side)) return std::nullopt;
    const Endpoint& endpoint = transfer_[side];
    const Extent& extent = transfer_.extent;
    if (row_exceeds_pitch(endpoint, extent)) return about(side, Rule::bad_pitch, Cause::row_exceeds_pitch);
    const Size element = std::max<Size>(transfer_.fill.element, 1);
    if (endpoint.base % element != 0) return about(side, Rule::driver_error, Cause::misaligned_fill);
    if (!extent.linear() && endpoint.pitch % element != 0)
      return about(side, Rule::bad_pitch, Cause::misaligned_fill);
    if (!rows_exceed_slice(endpoint, extent)) return std::nullopt;
    Verdict verdict = about(side, Rule::bad_pitch, Cause::rows_exceed_slice);
    verdict.last_resort = extent.depth == 1;
    return verdict;
  }

  // What could not be refused beforehand, because the table alone could not be sure of it.
  std::optional<Verdict> out_of_bounds(Side side) const {
    const std::optional<Rows> rows = rows_of(transfer_, side);
    if (!rows) return std::nullopt;
    const Address first = rows->span().begin;
    if (places_[side].what == What::nowhere) {
      const std::vector<Record> ended = table_.ended_in(Range::of(first, 1), 1);
      if (!ended.empty() && ended[0].kind != Kind::registration)
        return Verdict{Rule::use_after_free, Cause::freed, side, first, ended[0]};
      return Verdict{Rule::out_of_bounds, Cause::nowhere, side, first};
    }
    const Record* owner = table_.live_at(transfer_[side].base);
    if (owner == nullptr || owner->kind == Kind::mapping || owner->kind == Kind::registration ||
        owner->range().contains(rows->span()) || table_.reservation_at(first) != nullptr) {
      return std::nullopt;
    }
    return Verdict{Rule::out_of_bounds, Cause::past_allocation, side, rows->next_byte(owner->range().end),
                   *owner};
  }

  std::optional<Verdict> wrong_label(Side side) const {
    const std::optional<Rows> rows = rows_of(transfer_, side);
    if (!rows || transfer_[side].claim != Claim::device || places_[side].what != What::pageable)
      return std::nullopt;
    const std::optional<Address> absent = host_.first_without(Access::read, *rows, rows->span());
    const bool usable = !absent && !host_.first_without(access_of(side), *rows, rows->span());
    const Place& far = places_[other(side)];
    const bool slot = holds_device_pointer(rows->span().begin);

    Verdict verdict = about(side, Rule::wrong_memory, slot ? Cause::pointer_slot : Cause::host_named_device);
    verdict.repairable = usable && !transfer_.is_fill() && !(slot && side == Side::destination);
    if (transfer_[other(side)].claim != Claim::host || transfer_.is_fill() ||
        (far.what != What::device && far.what != What::managed)) {
      return verdict;
    }
    const bool fresh = far.record && all_fresh(Rows(transfer_, other(side)));
    const bool nothing_to_lose =
        side == Side::source ? fresh : !fresh && usable && host_.all_bytes_equal(*rows);
    verdict.rule = nothing_to_lose && usable ? Rule::wrong_direction : Rule::swapped_arguments;
    verdict.cause = Cause::labelled_backwards;
    verdict.owner = far.record;
    verdict.repairable = usable;
    return verdict;
  }

  std::optional<Verdict> split_registration(Side side) const {
    const std::optional<Rows> rows = rows_of(transfer_, side);
    const Record* start = rows ? table_.live_at(transfer_[side].base) : nullptr;
    if (start == nullptr || start->kind != Kind::registration || start->range().contains(rows->span()))
      return std::nullopt;
    Verdict verdict{Rule::split_registration, Cause::leaves_registration, side, start->range().end, *start};
    for (Address at = rows->span().begin; at < rows->span().end;) {
      const Record* here = table_.live_at(at);
      if (here != nullptr && !is_host(here->kind))
        return Verdict{Rule::out_of_bounds, Cause::host_unreadable, side, at, *start};
      const Range part{at, here != nullptr ? here->range().end : next_live(at)};
      if (here == nullptr) {
        if (const auto absent = host_.first_without(Access::read, *rows, part)) {
          return Verdict{Rule::out_of_bounds, Cause::host_unreadable, side, *absent, *start};
        }
        if (side == Side::destination && verdict.repairable) {
          verdict = {Rule::split_registration, Cause::writes_past_registration, side, at, *start, false};
        }
      }
      at = rows->next_byte(part.end);
    }
    return verdict;
  }

  // Staging needs only that each device can reach its own side.
  std::optional<Verdict> peer_unreachable() const {
    for (const Side side : kSides) {
      const int device = places_[side].what == What::device ? places_[side].device : kNoDevice;
      if (device != kNoDevice && (circumstances_.out_of_reach & mask_of(device)) != 0 &&
          !without_right(side, device))
        return about(side, Rule::peer_unreachable, Cause::out_of_reach);
    }
    if (!between_devices(places_)) return std::nullopt;
    bool lacks_peer_rights = false;
    for (const Side side : kSides) {
      if (without_right(side, places_[side].device)) return std::nullopt;
      lacks_peer_rights = lacks_peer_rights || without_right(side, places_[other(side)].device);
    }
    Verdict verdict = about(Side::source, Rule::peer_unreachable, Cause::no_peer_path);
    verdict.last_resort = !lacks_peer_rights;
    return verdict;
  }

  std::optional<Verdict> no_access(Side side) const {
    const std::optional<Address> address = without_right(side, circumstances_.current_device);
    if (!address) return std::nullopt;
    Verdict verdict{Rule::no_access, Cause::no_right_here, side, *address, *table_.live_at(*address)};
    verdict.last_resort = true;
    return verdict;
  }

  std::optional<Verdict> sparse_span(Side side) const {
    const std::optional<Rows> rows = rows_of(transfer_, side);
    const std::optional<Record>& first = places_[side].record;
    if (!rows || !first || first->kind != Kind::mapping) return std::nullopt;
    const Address base = transfer_[side].base;
    const Range span = rows->span();
    const bool one_mapping = circumstances_.span_rule == SpanRule::one_mapping;
    // HIP lets only its 1D copy calls cross mappings: not a fill, and not the single row of a 2D call.
    const bool may_cross = !one_mapping || (!transfer_.is_fill() && transfer_[side].pitch == 0);
    if (transfer_.extent.linear() && base == span.begin && may_cross) return std::nullopt;
    const auto verdict = [&](Cause cause, Address address) {
      return Verdict{Rule::sparse_span, cause, side, address, first};
    };
    const Record* at_base = table_.live_at(base);
    if (at_base == nullptr || at_base->access() < access_of(side)) return verdict(Cause::base_in_hole, base);

    Runs runs(table_, access_of(side), span.end);
    const Address from_base = runs.end_from(base, true);
    if (from_base < (one_mapping ? span.end : base + span.size()))
      return verdict(Cause::hole_in_span, from_base);
    if (one_mapping && at_base->range().end < span.end)
      return verdict(Cause::across_mappings, at_base->range().end);
    // Under capture HIP counts the padding after a fill's last row too.
    if (one_mapping && transfer_.is_fill() &&
        (Checked(transfer_[side].pitch) * transfer_.extent.height).saturated() > at_base->size) {
      Verdict guess = verdict(Cause::across_mappings, at_base->range().end);
      guess.last_resort = true;
      return guess;
    }
    // No measured driver minds a hole between offset rows, but one that did could be helped the same way.
    const Address from_first = runs.end_from(span.begin, true);
    if (from_first >= span.end) return std::nullopt;
    Verdict guess = verdict(Cause::hole_in_span, from_first);
    guess.last_resort = true;
    return guess;
  }

 private:
  Verdict about(Side side, Rule rule, Cause cause) const {
    return {rule, cause, side, bounds_of(transfer_[side], transfer_.extent).first.saturated(),
            places_[side].record};
  }

  std::optional<Address> without_right(Side side, int device) const {
    const std::optional<Rows> rows = rows_of(transfer_, side);
    if (!rows || device == kNoDevice) return std::nullopt;
    return first_without_right(table_, *rows, access_of(side), mask_of(device));
  }

  bool all_fresh(const Rows& rows) const {
    for (Address at = rows.span().begin; at < rows.span().end;) {
      const Record* record = table_.live_at(at);
      if (record == nullptr || !table_.is_fresh(*record)) return false;
      at = rows.next_byte(record->range().end);
    }
    return true;
  }

  bool holds_device_pointer(Address address) const {
    const std::optional<Address> value = host_.pointer_at(address);
    const Record* target = value ? table_.at(*value) : nullptr;
    return target != nullptr ? !is_host(target->kind) : value && table_.reservation_at(*value) != nullptr;
  }

  Address next_live(Address address) const {
    RangeIndex::Cursor cursor = table_.seek(address);
    while (cursor && ((*cursor).flags & flag::kLive) == 0) cursor.advance();
    return cursor ? (*cursor).range.begin : kLastAddress;
  }

  const Table::View& table_;
  const Transfer& transfer_;
  const Circumstances& circumstances_;
  const Places& places_;
  const HostMemory& host_;
};

}  // namespace

std::vector<Verdict> obstacles(const Table::View& table, const Transfer& transfer,
                               const Circumstances& circumstances, const HostMemory& host) {
  const Inquiry inquiry(table, transfer, circumstances, host);
  std::vector<Verdict> found;
  // A rule that both sides break is one finding, unless only the second side rules a repair out.
  const auto each_side = [&](std::optional<Verdict> (Inquiry::*rule)(Side) const) {
    std::optional<Verdict> verdict = (inquiry.*rule)(Side::source);
    const std::optional<Verdict> second = (inquiry.*rule)(Side::destination);
    if (second && (!verdict || verdict->last_resort || !second->repairable || !info(second->rule).can_fix))
      verdict = second;
    if (verdict) found.push_back(*verdict);
  };
  if (transfer.extent.empty()) return found;
  each_side(&Inquiry::bad_pitch);
  if (!found.empty() && !found[0].last_resort) return found;
  each_side(&Inquiry::out_of_bounds);
  each_side(&Inquiry::wrong_label);
  each_side(&Inquiry::split_registration);
  if (const std::optional<Verdict> verdict = inquiry.peer_unreachable()) {
    found.push_back(*verdict);
  } else {
    each_side(&Inquiry::no_access);
  }
  each_side(&Inquiry::sparse_span);
  return found;
}

}  // namespace memguard
