#include "interpose/pipeline/confirm.h"

#include <csignal>

#include "interpose/pipeline/host_heap.h"
#include "interpose/pipeline/imports.h"

namespace memguard {
namespace {

constexpr Size kPage = 4096;

Range block_at(Address address, Size size) { return Range::of(address - address % size, size); }

// Garbage collectors and lazy loaders open their pages from a handler.
bool program_handles_faults() {
  struct sigaction action {};
  return sigaction(SIGSEGV, nullptr, &action) != 0 ||
         (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN);
}

}  // namespace

Confirmer::Answer Confirmer::confirm(const Transfer& transfer, const Verdict& verdict, uint64_t ticket) {
  const auto confirmed_if = [](bool holds) { return holds ? Answer::confirmed : Answer::disproved; };
  switch (verdict.cause) {
    case Cause::past_allocation:
    case Cause::linear_over_padding:
      return confirm_owner(transfer, verdict, ticket);
    case Cause::no_right:
      return confirmed_if(backend_.questions.any_device_may(access_of(verdict.side), verdict.address) ==
                          false);
    case Cause::past_reservation:
    case Cause::nowhere:
    case Cause::hole:
    case Cause::freed:
      return confirm_absence(transfer, verdict, ticket);
    case Cause::unmapped_twice:
      return confirmed_if(backend_.questions.locate(verdict.address).answer == Located::Answer::absent);
    default:
      return Answer::confirmed;
  }
}

// Another thread may be in the middle of freeing the range that the verdict is about.
Confirmer::Answer Confirmer::confirm_owner(const Transfer& transfer, const Verdict& verdict,
                                           uint64_t ticket) {
  const Range recorded = verdict.owner->range();
  const Located located = backend_.questions.locate(recorded.begin);
  if (located.answer == Located::Answer::cannot_tell) return Answer::disproved;
  if (located.answer == Located::Answer::absent) {
    table_.forget(recorded, ticket);
    return Answer::table_corrected;
  }
  if (verdict.cause == Cause::past_allocation && located.range.contains(Rows(transfer, verdict.side).span()))
    return Answer::disproved;
  return located.range.contains(recorded) ? Answer::confirmed : learn(located, ticket);
}

Confirmer::Answer Confirmer::confirm_absence(const Transfer& transfer, const Verdict& verdict,
                                             uint64_t ticket) {
  const Address address = verdict.address;
  const Claim claim = transfer[verdict.side].claim;
  const bool unknown = verdict.cause == Cause::nowhere;
  // Far from every range it is the host's business.
  if (unknown && claim != Claim::device && !table_.may_hold(address)) return Answer::disproved;

  const Located located = backend_.questions.locate(address);
  if (located.answer == Located::Answer::cannot_tell) return Answer::disproved;
  const std::optional<Record> known = copy_of(table_.view().at(address));
  if (located.answer == Located::Answer::present) {
    // A copy that runs out of its reservation and into a neighbour that the table knows is still an overrun.
    if (verdict.cause == Cause::past_reservation && known && known->live() && known->kind != Kind::mapping)
      return Answer::confirmed;
    return learn(located, ticket);
  }
  const std::optional<bool> hosts =
      verdict.cause == Cause::past_reservation ? false : is_host_memory(address, claim);
  if (hosts == true) {
    if (known && !known->live())
      table_.forget(block_at(address, GranuleBitmap::kGranule).clipped_to(known->range()), ticket);
    table_.note_pageable(address);
  }
  // A driver that rejects cleanly may have its say on a device address that is merely unknown.
  const bool left_to_driver = unknown && claim == Claim::device && !backend_.traits.predicts;
  return hosts == false && !left_to_driver ? Answer::confirmed : Answer::disproved;
}

// Nothing if it cannot be told.
std::optional<bool> Confirmer::is_host_memory(Address address, Claim claim) {
  Range device;
  bool reserved = false;
  {
    const Table::View table = table_.view();
    const Record* nearest = table_.may_hold(address) ? table.nearest(address) : nullptr;
    if (nearest != nullptr && is_device_memory(*nearest)) device = nearest->range();
    reserved = table.reservation_at(address) != nullptr;
  }
  // A page that holds device memory is never the host's, though it is readable while the CPU has it open.
  if (device.intersects(block_at(address, kPage))) return false;
  const std::optional<std::span<const HostMapping>> mappings = host_.touching(Range::of(address, 1));
  // CUDA takes whole granules from the host.
  const bool drivers = reserved || (backend_.traits.vendor == Vendor::cuda &&
                                    device.intersects(block_at(address, GranuleBitmap::kGranule)));
  if (!mappings) return drivers ? std::optional(false) : std::nullopt;
  if (mappings->empty()) return false;
  if (mappings->front().access != Access::none) return true;
  return drivers || claim == Claim::device || !program_handles_faults() ? std::optional(false) : std::nullopt;
}

Confirmer::Answer Confirmer::learn(const Located& located, uint64_t ticket) {
  if (located.range.empty()) return Answer::disproved;
  const int device = located.what == Place::What::device ? located.device : kNoDevice;
  table_.learn({.address = located.range.begin,
                .size = located.range.size(),
                .device = static_cast<int16_t>(device),
                .kind = Kind::external,
                .vendor = backend_.traits.vendor},
               ticket);
  return Answer::table_corrected;
}

void Confirmer::learn_if_present(Address address) {
  const uint64_t ticket = table_.ticket();
  const Located located = backend_.questions.locate(address);
  if (located.answer == Located::Answer::present && located.what == Place::What::device)
    learn(located, ticket);
}

void Confirmer::borrow_context(Address address) {
  if (backend_.questions.current_context() != 0) return;
  std::optional<Record> record = copy_of(table_.view().at(address));
  if (!record) record = copy_of(table_.view().nearest(address));
  if (!record) return;
  const Handle context = record->live() && record->context != 0
                             ? record->context
                             : backend_.questions.primary_context(record->device);
  if (context != 0) borrowed_.emplace(backend_.actions, context);
}

Place Confirmer::place(const Transfer& transfer, Side side) {
  using What = Place::What;
  if (transfer.extent.empty() || (side == Side::source && transfer.is_fill())) return {};
  if (!transfer.addresses(side)) return {What::array};
  const Address first = bounds_of(transfer[side], transfer.extent).first.saturated();
  const std::optional<Record> record = copy_of(table_.view().live_at(first));
  const Kind kind = record ? record->kind : Kind::external;
  const int device = record ? record->device : kNoDevice;
  if (is_host(kind)) return {What::pinned, device, record};
  if (kind == Kind::managed) return {What::managed, device, record};
  if (kind == Kind::plain || kind == Kind::pitched || (kind == Kind::mapping && device != kNoDevice))
    return {What::device, device, record};

  // Pools, imports and learned ranges may be host memory, so the driver is asked about those.
  const Located located = backend_.questions.locate(first);
  if (located.answer == Located::Answer::present) return {located.what, located.device, record};
  if (kind != Kind::external) return {What::device, device, record};
  if (located.answer == Located::Answer::cannot_tell) return {What::nowhere};
  // Reading the kernel's list takes longer than most repairs, and the call is about to touch this byte
  // anyway.
  char byte = 0;
  if (transfer[side].claim != Claim::device &&
      (!table_.may_hold(first) || (table_.sight(first).entry.flags & flag::kPageable) != 0) &&
      copy_without_fault(&byte, pointer_to(first), 1))
    return {What::pageable};
  const std::optional<bool> hosts = is_host_memory(first, transfer[side].claim);
  if (!hosts && transfer[side].claim == Claim::device) return {};
  return {hosts == false ? What::nowhere : What::pageable};
}

Places Confirmer::places(const Transfer& transfer) {
  return {place(transfer, Side::source), place(transfer, Side::destination)};
}

std::optional<Cause> Confirmer::orphaned(const Record& import) {
  return Imports::of(runtime_).orphaned(import);
}

std::optional<Address> Confirmer::first_without(Access access, const Rows& rows, Range part) {
  if (void (*open)(Range) = g_open_watched_pages) open(part);
  return host_.first_without(access, rows, part);
}

bool Confirmer::all_bytes_equal(const Rows& rows) { return memguard::all_bytes_equal(rows); }

std::optional<Address> Confirmer::pointer_at(Address address) {
  Address value = 0;
  return copy_without_fault(&value, pointer_to(address), sizeof value) ? std::optional(value) : std::nullopt;
}

std::optional<Record> Confirmer::heap_block(Address address, bool with_sites) {
  return runtime_.options.level == Level::deep ? HostHeap::of(runtime_).block_at(address, with_sites)
                                               : std::nullopt;
}

}  // namespace memguard
