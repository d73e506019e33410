#include "analysis/explain/finding.h"

#include <algorithm>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

// In the order of Kind.
constexpr std::array<KindWords, kKindNames.size()> kWords = {{
    {"reservation", "reserved at", "freed at", {"cuMemAddressFree", "hipMemAddressFree"}},
    {"mapping", "mapped at", "unmapped at", {"cuMemUnmap", "hipMemUnmap"}},
    {"physical handle", "created at", "released at"},
    {"plain allocation", "allocated at", "freed at"},
    {"pitched allocation", "allocated at", "freed at"},
    {"managed allocation", "allocated at", "freed at"},
    {"pool allocation", "allocated at", "freed at"},
    {"pinned allocation", "allocated at", "freed at", {"cuMemFreeHost or cudaFreeHost", "hipHostFree"}},
    {"host registration",
     "registered at",
     "unregistered at",
     {"cuMemHostUnregister or cudaHostUnregister", "hipHostUnregister"}},
    {"imported allocation",
     "imported at",
     "closed at",
     {"cuIpcCloseMemHandle or cudaIpcCloseMemHandle", "hipIpcCloseMemHandle"}},
    {"driver-owned range", "made at", "freed at"},
    {"block", "made at", "freed at"},
    {"heap block", "allocated at", "freed at"},
}};

}  // namespace

const KindWords& words_for(Kind kind) { return kWords[static_cast<size_t>(kind)]; }

void Finding::attach(const Record& record, std::optional<Side> side, int owner_pid) {
  const auto same = [&](const RangeNote& note) {
    return note.record.serial == record.serial && note.owner_pid == owner_pid && (!side || note.side == side);
  };
  if (std::none_of(ranges.begin(), ranges.end(), same)) ranges.push_back({record, side, owner_pid});
}

void Finding::cite(const Record& record, std::optional<Side> side, int owner_pid) {
  attach(record, side, owner_pid);
  const auto add = [&](std::string_view label, StackId place) {
    const auto same = [&](const Citation& other) { return other.label == label && other.stack == place; };
    if (place != kNoStack && std::none_of(citations.begin(), citations.end(), same))
      citations.push_back({label, place});
  };
  add(words_for(record.kind).made, record.made);
  add(record.state == State::reset ? "reset at" : words_for(record.kind).freed, record.ended);
}

void Finding::blame(const Failure& failure) {
  earlier_failure = failure;
  say("An earlier " + std::string(failure.call) + " of " + size_text(failure.range.size()) +
      " failed with error " + std::to_string(failure.status) +
      (failure.status == kNoMemory ? " (out of memory)" : "") + ", which is the likely cause.");
  if (failure.stack != kNoStack) citations.push_back({"failed at", failure.stack});
}

void Finding::conclude(std::string_view done, std::string_view advice) {
  say(std::string(done).append(" To fix the program, ").append(advice.empty() ? info(rule).advice : advice) +
      '.');
}

std::string range_text(const Record& record) {
  std::string text(words_for(record.kind).noun);
  text += record.kind == Kind::handle ? ' ' + hex_text(record.address) + " of " + size_text(record.size)
                                      : " of " + size_text(record.size) + " at " + hex_text(record.address);
  if (record.device != kNoDevice && !is_host(record.kind))
    text += " on device " + std::to_string(record.device);
  return text;
}

std::string distance_text(Size bytes) {
  if (bytes <= kGiB || bytes % kGiB == 0) return size_text(bytes);
  return "about " + size_text((Checked(bytes) + kGiB / 2).saturated() / kGiB * kGiB);
}

std::string position_text(Address address, const Record& record) {
  const Range range = record.range();
  const std::string what = "the " + range_text(record);
  if (range.contains(address)) return "at offset " + std::to_string(address - range.begin) + " of " + what;
  return address < range.begin ? concat(distance_text(range.begin - address), " before ", what)
                               : concat(distance_text(address - range.end), " past the end of ", what);
}

std::string ending_text(const Record& record) {
  switch (record.state) {
    case State::unmapped:
      return "was unmapped";
    case State::reset:
      return "ended when its context was reset, destroyed or last released";
    case State::freed:
      return record.kind == Kind::handle         ? "was released"
             : record.kind == Kind::registration ? "was unregistered"
             : record.kind == Kind::import       ? "was closed"
                                                 : "was freed";
    case State::replaced:
      return "ended in a call that memguard did not see";
    default:
      return "is live";
  }
}

}  // namespace memguard
