#include "analysis/order/fault.h"

#include <set>

namespace memguard {
namespace {

Size distance(Range a, Range b) {
  return a.intersects(b) ? 0 : a.end <= b.begin ? b.begin - a.end : a.begin - b.end;
}

struct Clue {
  Evidence evidence;
  Size distance = 0;

  bool beats(const Clue& other) const {
    return std::pair(evidence, other.distance) > std::pair(other.evidence, distance);
  }
};

bool is_null(const InFlight& launch, const Word& word) {
  return word.value == 0 && launch.issuer.kernel->slot(word.slot).may_be_pointer;
}

bool is_hosts(const GpuFault& fault, Address address) {
  return std::find(fault.host_addresses.begin(), fault.host_addresses.end(), address) !=
         fault.host_addresses.end();
}

std::optional<Clue> clue_from_place(const GpuFault& fault, const Table::View& table, const InFlight& launch,
                                    const Word& word) {
  // Nothing is mapped so low, and an index can carry a null pointer that far.
  constexpr Address kNearNull = Address{1} << 32;
  // Drivers map whole granules, so a small overrun faults only at the end of one.
  constexpr Size kJustOutside = 2 * GranuleBitmap::kGranule;
  const Range place = fault.place->bytes;
  if (place.begin < kNearNull)
    return is_null(launch, word) ? std::optional(Clue{Evidence::null}) : std::nullopt;
  const Size apart = distance(Range::of(word.value, 1), place);
  if (is_hosts(fault, word.value)) {
    const bool there = apart <= kJustOutside || is_hosts(fault, place.begin);
    return there ? std::optional(Clue{apart == 0 ? Evidence::same_range : Evidence::host, apart})
                 : std::nullopt;
  }
  const Record* record = table.owner_at(word.value);
  const Record* reservation = table.reservation_at(word.value);
  const Record* allocation = table.at(word.value);
  if (apart == 0 || (allocation != nullptr && allocation->range().intersects(place)))
    return Clue{Evidence::same_range, apart};
  if (record != nullptr && distance(record->range(), place) <= kJustOutside)
    return Clue{Evidence::adjacent, distance(record->range(), place)};
  if (reservation != nullptr && reservation->range().intersects(place))
    return Clue{Evidence::same_reservation, apart};
  return record != nullptr ? std::optional(Clue{Evidence::nearest, distance(record->range(), place)})
                           : std::nullopt;
}

std::optional<Clue> clue_from_word(const GpuFault& fault, const Table::View& table, const InFlight& launch,
                                   const Word& word) {
  const Record* record = table.at(word.value);
  if (fault.kind == FaultKind::misaligned)
    return record != nullptr && word.value % 4 != 0 ? std::optional(Clue{Evidence::odd}) : std::nullopt;
  if (record != nullptr && !record->live() && table.live_at(word.value - 1) == nullptr)
    return Clue{Evidence::ended};
  if (is_null(launch, word)) return Clue{Evidence::null};
  return is_hosts(fault, word.value) ? std::optional(Clue{Evidence::host}) : std::nullopt;
}

}  // namespace

std::optional<Suspect> find_suspect(const GpuFault& fault, const Table::View& table) {
  if (!fault.flights || fault.flights->launches.empty()) return std::nullopt;
  const std::vector<InFlight>& launches = fault.flights->launches;
  const bool by_place = fault.place && !fault.place->on_chip;
  const bool by_words =
      !fault.place && (fault.kind == FaultKind::bad_address || fault.kind == FaultKind::misaligned);
  std::optional<Suspect> suspect;
  std::optional<Clue> best;
  std::set<const Kernel*> fitting;
  std::set<const Kernel*> all;
  // Of equals the oldest, since a stream stops at its first fault.
  for (size_t i = 0; i < launches.size(); ++i) {
    all.insert(launches[i].issuer.kernel);
    for (const Word& word : launches[i].words) {
      const std::optional<Clue> clue = by_place   ? clue_from_place(fault, table, launches[i], word)
                                       : by_words ? clue_from_word(fault, table, launches[i], word)
                                                  : std::nullopt;
      if (!clue || (best && best->beats(*clue))) continue;
      if (!best || clue->beats(*best)) {
        best = clue;
        suspect = {i, clue->evidence, word};
        fitting.clear();
      }
      fitting.insert(launches[i].issuer.kernel);
      suspect->equals = fitting.size() - 1;
    }
  }
  if (!suspect && all.size() == 1 && !fault.flights->incomplete) return Suspect{};
  return suspect;
}

}  // namespace memguard
