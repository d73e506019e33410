#include "analysis/inside/answer.h"

#include <algorithm>

namespace memguard::inside {

// A home for one instruction in twelve, since about one in sixteen is an access that runs.
SheetLayout::SheetLayout(Size code, size_t blocks)
    : homes_(static_cast<uint32_t>(std::clamp<Size>(code / 192, 32, 512)) / kHomesUnit * kHomesUnit),
      blocks_(blocks) {}

Size SheetLayout::bytes() const {
  return sizeof(Sheet) + places_for(homes_) * sizeof(Instruction) + kMostLoaded * sizeof(uint64_t) +
         blocks_ * sizeof(Bounds);
}

// Bounds are only the unit, which has the sheet's alignment.
void SheetLayout::write(const Given& given, Wishes wishes, Address answer, std::vector<Bounds>& image) const {
  image.clear();
  image.resize(bytes() / sizeof(Bounds) + 1);
  // Small whole numbers are the commonest values that are no addresses.
  const auto first_half = static_cast<uint32_t>(std::max<Address>(given.known.begin >> 32, 1));
  const uint32_t halves =
      given.known.empty() ? 0 : static_cast<uint32_t>(given.known.end >> 32) + 1 - first_half;
  auto* sheet =
      new (image.data()) Sheet{{first_half, halves}, homes_, static_cast<uint32_t>(blocks_), answer};
  Bounds* bounds = bounds_of(sheet, homes_);
  for (size_t i = 0; i < blocks_; ++i) {
    const GivenBlock& block = given.blocks[i];
    bounds[i] = {block.bytes.begin, block.bytes.end,
                 (block.may_be_filled ? Bounds::kMayBeFilled : 0U) | (wishes.all_deeds ? Bounds::kTold : 0U)};
    if (!wishes.neighbours || i == 0 || bounds[i - 1].end != bounds[i].begin || !block.is_exact ||
        !given.blocks[i - 1].is_exact)
      continue;
    bounds[i - 1].traits |= Bounds::kBeside | Bounds::kTold;
    bounds[i].traits |= Bounds::kBeside | Bounds::kTold | Bounds::kFollows;
  }
}

// A fault may have cut the launch off between two words, and a stray store may have hit any.
Answer SheetLayout::read(const Given& given, Sheet& answer) const {
  Answer found{.loaded_all = given.may_peek && (answer.events & Sheet::kLoadedMany) == 0,
               .moved_fill = (answer.events & Sheet::kMovedFill) != 0};
  const auto reach_in = [&](uint64_t block, uint64_t word) {
    return word != 0 && block < blocks_ ? std::optional(Sighting::Reach{block, word & kMostReach})
                                        : std::nullopt;
  };
  for (const Instruction& each : std::span(instructions_of(&answer), places_for(homes_))) {
    if (each.quiet.tag == 0) continue;
    found.sightings.push_back(
        {each.quiet.tag, static_cast<uint32_t>(each.deeds),
         reach_in(kMostBounds - (each.lowest >> kReachBits), each.lowest),
         reach_in((each.highest >> kReachBits) - 1, each.highest),
         each.inverted_begin != 0 && each.end != 0 ? Range{~each.inverted_begin, each.end} : Range{},
         each.inverted_unwritten != 0 ? std::optional(~each.inverted_unwritten) : std::nullopt});
  }
  std::ranges::sort(found.sightings, {}, &Sighting::tag);
  for (const Address value : std::span(loaded_of(&answer, homes_), kMostLoaded)) {
    if (value != 0) found.loaded.push_back(value);
  }
  for (const Bounds& bounds : std::span(bounds_of(&answer, homes_), blocks_))
    found.deeds.push_back(static_cast<uint32_t>(bounds.deeds));
  return found;
}

}  // namespace memguard::inside
