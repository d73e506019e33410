// Explains rejected calls that free, map or export memory, and faults of the GPU itself.
#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"

namespace memguard {
namespace {

// The conditions that a free or a mapping must meet. Each says its sentence, and returns true, if it is
// broken.
class Conditions {
 public:
  Conditions(Finding& finding, const Table::View& table, Vendor vendor)
      : finding_(finding), table_(table), vendor_(vendor) {}

  bool say(std::string sentence, const Record* about = nullptr) {
    finding_.say(std::move(sentence));
    if (about != nullptr) finding_.cite(*about);
    return true;
  }

  template <class Matches>
  bool blame(Matches matches) {
    const auto found = std::find_if(table_.failures().rbegin(), table_.failures().rend(), matches);
    if (found != table_.failures().rend()) finding_.blame(*found);
    return true;
  }

  bool dead_handle(uint64_t value) {
    const Record* handle = table_.handle(value);
    if (handle != nullptr && handle->live()) return false;
    if (handle == nullptr) {
      say("No call that memguard saw gave the handle " + hex_text(value) + '.');
      return blame([](const Failure& failure) { return failure.kind == Kind::handle; });
    }
    say("The " + range_text(*handle) + ' ' + ending_text(*handle) + " before.", handle);
    for (const Record& ended : table_.ended_in({0, kLastAddress}, RecordStore::kHistory)) {
      if (ended.kind != Kind::mapping || ended.handle != value) continue;
      finding_.cite(ended);
      break;
    }
    return true;
  }

  bool reservation_in_use(const FreeCall& call) {
    const Record* reservation = table_.reservation_at(call.address);
    if (reservation == nullptr) return false;
    if (reservation->address != call.address || reservation->size != call.size) {
      return say("The call names " + size_text(call.size) + " at " + hex_text(call.address) +
                     ", but only the whole " + range_text(*reservation) + " can be freed.",
                 reservation);
    }
    const Record* mapping = first_live(reservation->range());
    finding_.cite(*reservation);
    return mapping != nullptr &&
           say("The " + range_text(*reservation) + " still holds the " + range_text(*mapping) + '.', mapping);
  }

  bool wrong_pointer(const FreeCall& call) {
    const Record* live = table_.live_at(call.address);
    if (live == nullptr) live = table_.reservation_at(call.address);
    const bool fits = live != nullptr && live->address == call.address && call.kinds.contains(live->kind);
    if (fits) return say("The " + range_text(*live) + " is live, and the call fits it.", live);
    if (live != nullptr && !call.kinds.contains(live->kind)) {
      return say(concat(hex_text(call.address), " is in the ", range_text(*live), ", which needs ",
                        words_for(live->kind).ended_by[static_cast<size_t>(vendor_)], " instead."),
                 live);
    }
    for (const Record& ended : table_.ended_in(Range::of(call.address, 1), RecordStore::kHistory)) {
      if (ended.address == call.address && (live == nullptr || ended.serial < live->serial) &&
          ended.kind != Kind::mapping) {
        say("The " + range_text(ended) + ' ' + ending_text(ended) + ", so this is a second free.", &ended);
        if (live == nullptr) return true;
        break;
      }
    }
    if (live != nullptr) {
      return say(hex_text(call.address) + " is " + size_text(call.address - live->address) + " inside the " +
                     range_text(*live) + ", not its first byte.",
                 live);
    }
    return already_ended(call.address) ||
           say(hex_text(call.address) + " is in no range that memguard knows.");
  }

  bool already_ended(Address address) {
    const Record* ended = table_.at(address);
    return ended != nullptr && !ended->live() &&
           say(hex_text(address) + " was in the " + range_text(*ended) + ", which " + ending_text(*ended) +
                   " before.",
               ended);
  }

  bool misaligned(const MappingCall& call) {
    if (call.range.empty()) return say("The size is 0.");
    if (call.granule == 0 || (call.range.begin % call.granule == 0 && call.range.size() % call.granule == 0))
      return false;
    return say("The address and the size must be multiples of the granule, " + size_text(call.granule) + '.');
  }

  bool unreserved(Range range) {
    const Record* reservation = table_.reservation_at(range.begin);
    if (reservation == nullptr) {
      if (already_ended(range.begin)) return true;
      say(hex_text(range.begin) + " is in no reservation.", table_.live_at(range.begin));
      return blame([](const Failure& failure) { return failure.kind == Kind::reservation; });
    }
    finding_.cite(*reservation);
    return table_.reservation_at(range.end - 1) == nullptr &&
           say("The range ends " + size_text(range.end - reservation->range().end) + " past the " +
               range_text(*reservation) + '.');
  }

  bool occupied(Range range) {
    const Record* mapping = first_live(range);
    return mapping != nullptr && say("The " + range_text(*mapping) + " is already there.", mapping);
  }

  bool part_of_handle(const MappingCall& call) {
    const Record* handle = table_.handle(call.handle);
    if (call.offset != 0)
      return say("The offset into the handle is " + size_text(call.offset) + ", and must be 0.", handle);
    return handle != nullptr && handle->size != 0 && handle->size != call.range.size() &&
           say("The size must be that of the whole " + range_text(*handle) + '.', handle);
  }

  bool cuts_mapping(Range range) {
    for (const Address edge : {range.begin, range.end - 1}) {
      const Record* mapping = table_.live_at(edge);
      if (mapping != nullptr && !range.contains(mapping->range()))
        return say("The range covers only a part of the " + range_text(*mapping) + '.', mapping);
    }
    return false;
  }

  bool has_hole(Range range) {
    Address at = range.begin;
    for (const Record* mapping = nullptr; at < range.end && (mapping = table_.live_at(at)) != nullptr;)
      at = mapping->range().end;
    if (at >= range.end) return false;
    if (!already_ended(at))
      say("The range has a hole at " + hex_text(at) + ", " + size_text(at - range.begin) +
          " in: reserved, never mapped.");
    return blame([&](const Failure& failure) {
      return failure.kind == Kind::mapping && !failure.setting_access && failure.range.contains(at);
    });
  }

  bool not_exportable(Address address) {
    const Record* owner = table_.live_at(address);
    if (owner == nullptr)
      return already_ended(address) || say(hex_text(address) + " is in no allocation that memguard knows.");
    return say(concat(hex_text(address), " is in the ", range_text(*owner),
                      ", which this call cannot export. Export its physical handle with ",
                      vendor_ == Vendor::cuda ? "cu" : "hip", "MemExportToShareableHandle."),
               owner);
  }

 private:
  const Record* first_live(Range range) const {
    for (auto cursor = table_.seek(range.begin); cursor && (*cursor).range.begin < range.end;
         cursor.advance()) {
      if (((*cursor).flags & flag::kLive) != 0) return &table_.record(*cursor);
    }
    return nullptr;
  }

  Finding& finding_;
  const Table::View& table_;
  Vendor vendor_;
};

}  // namespace

void explain_bad_free(Finding& finding, const Table::View& table, Vendor vendor, const FreeCall& call) {
  Conditions conditions(finding, table, vendor);
  finding.address = call.address;
  if (call.kinds.contains(Kind::handle)) {
    if (!conditions.dead_handle(call.address))
      conditions.say("The " + range_text(*table.handle(call.address)) + " is live.",
                     table.handle(call.address));
  } else if (!call.kinds.contains(Kind::reservation) || !conditions.reservation_in_use(call)) {
    conditions.wrong_pointer(call);
  }
}

void explain_bad_mapping(Finding& finding, const Table::View& table, Vendor vendor, const MappingCall& call) {
  using What = MappingCall::What;
  Conditions conditions(finding, table, vendor);
  const Range range = call.range;
  finding.address = range.begin;
  if (call.what == What::ipc_export) return void(conditions.not_exportable(range.begin));

  const char* verb = call.what == What::map     ? " to map at "
                     : call.what == What::unmap ? " to unmap at "
                                                : " to set access on at ";
  finding.say(size_text(range.size()) + verb + hex_text(range.begin));
  const bool found =
      (range.empty() ? conditions.misaligned(call) : conditions.unreserved(range)) ||
      (call.what == What::map
           ? conditions.occupied(range) || conditions.dead_handle(call.handle) ||
                 conditions.part_of_handle(call) || conditions.misaligned(call)
           : conditions.cuts_mapping(range) || conditions.misaligned(call) || conditions.has_hole(range));
  if (!found)
    conditions.say("The range is in order, so look at the call's other arguments and at the error code.",
                   table.live_at(range.begin));
}

}  // namespace memguard
