#include "interpose/engine/witness.h"

#include "interpose/frontends/cpu_access/target.h"
#include "interpose/frontends/cpu_access/window.h"
#include "interpose/util/own_memory.h"

namespace memguard {

using Answer = Backend::Located::Answer;

std::optional<Verdict> Witness::missing(const Transfer& transfer, Side side, Survey* found) {
  // Each round learns one range. A copy over more unseen ones than this is left to the driver.
  constexpr int kMostRounds = 4096;
  for (int round = 0; round < kMostRounds; ++round) {
    const uint64_t ticket = table_.ticket();
    const std::optional<Verdict> verdict = missing_bytes(table_.view(), transfer, side, found);
    const Word word = verdict ? check(transfer, *verdict, ticket) : Word::disproved;
    if (word == Word::confirmed) return verdict;
    if (word == Word::disproved) break;
  }
  return std::nullopt;
}

Witness::Word Witness::check(const Transfer& transfer, const Verdict& verdict, uint64_t ticket) {
  switch (verdict.cause) {
    case Cause::null_pointer:
    case Cause::size_overflow:
      return Word::confirmed;
    case Cause::past_allocation:
      return check_overrun(transfer, verdict, ticket);
    case Cause::no_right:
      return backend_.any_device_may(access_of(verdict.side), verdict.address).value_or(true)
                 ? Word::disproved
                 : Word::confirmed;
    default:
      return check_absence(transfer, verdict, ticket);
  }
}

Witness::Word Witness::check_overrun(const Transfer& transfer, const Verdict& verdict, uint64_t ticket) {
  const Range recorded = verdict.owner->range();
  const Backend::Located located = backend_.locate(recorded.begin);
  if (located.answer == Answer::cannot_tell) return Word::disproved;
  if (located.answer == Answer::absent) return table_.forget(recorded, ticket), Word::table_corrected;
  if (located.range.contains(Rows(transfer, verdict.side).span())) return Word::disproved;
  if (located.range.begin <= recorded.begin && recorded.end <= located.range.end) return Word::confirmed;
  return learn(located, ticket), Word::table_corrected;
}

Witness::Word Witness::check_absence(const Transfer& transfer, const Verdict& verdict, uint64_t ticket) {
  const Address address = verdict.address;
  const bool named_device = transfer[verdict.side].claim == Claim::device;
  const bool unknown = verdict.cause == Cause::nowhere;
  // Far from every range it is the host's business: such a page may even be one that a fault handler
  // provides.
  if (unknown && !named_device && !table_.may_hold(address)) return Word::disproved;

  const Backend::Located located = backend_.locate(address);
  if (located.answer == Answer::cannot_tell) return Word::disproved;
  std::optional<Record> known;
  {
    const Table::View table = table_.view();
    known = table.at(address) != nullptr ? std::optional(*table.at(address)) : std::nullopt;
  }
  if (located.answer == Answer::present) {
    // A copy that runs out of its reservation and into a neighbour that the table knows is still an overrun.
    if (verdict.cause == Cause::past_reservation && known && known->live() && known->kind != Kind::mapping)
      return Word::confirmed;
    return learn(located, ticket), Word::table_corrected;
  }
  if (verdict.cause != Cause::past_reservation && is_host_memory(address)) {
    if (known && !known->live())
      table_.forget(Range::of(address - address % GranuleBitmap::kGranule, GranuleBitmap::kGranule)
                        .clipped_to(known->range()),
                    ticket);
    table_.note_pageable(address);
    return Word::disproved;
  }
  // A driver that rejects cleanly may have its say on a device address that is merely unknown.
  return unknown && named_device && !backend_.traits.predicts ? Word::disproved : Word::confirmed;
}

// A page that holds device memory is never the host's, though it is readable while the CPU has it open.
bool Witness::is_host_memory(Address address) {
  if (!host_can_read(address)) return false;
  const Table::View table = table_.view();
  const Record* nearest = table.nearest(address);
  return nearest == nullptr || !cpu_access::is_device_memory(*nearest) ||
         !cpu_access::pages_of(nearest->range()).contains(address);
}

void Witness::learn(const Backend::Located& located, uint64_t ticket) {
  const int device = located.what == Place::What::device ? located.device : kNoDevice;
  table_.learn({.address = located.range.begin,
                .size = located.range.size(),
                .device = static_cast<int16_t>(device),
                .kind = Kind::external,
                .vendor = backend_.traits.vendor},
               ticket);
}

Place Witness::place(const Transfer& transfer, Side side) {
  using What = Place::What;
  if (side == Side::source && transfer.is_fill()) return {};
  if (!transfer.addresses(side)) return {What::array};
  const Address first = bounds_of(transfer[side], transfer.extent).first.saturated();
  Place place;
  {
    const Table::View table = table_.view();
    if (const Record* record = table.live_at(first)) place = {What::device, record->device, *record};
  }
  const Kind kind = place.record ? place.record->kind : Kind::external;
  if (is_host(kind)) return place.what = What::pinned, place;
  if (kind == Kind::managed) return place.what = What::managed, place;
  // Pools, imports and learned ranges may be host memory, so the driver is asked about those.
  if (kind == Kind::plain || kind == Kind::pitched || (kind == Kind::mapping && place.device != kNoDevice))
    return place;

  const Backend::Located located = backend_.locate(first);
  if (located.answer == Answer::present) return {located.what, located.device, place.record};
  if (place.record && kind != Kind::external) return place;
  return {located.answer == Answer::absent && is_host_memory(first) ? What::pageable : What::nowhere};
}

Places Witness::places(const Transfer& transfer) {
  return {place(transfer, Side::source), place(transfer, Side::destination)};
}

}  // namespace memguard
