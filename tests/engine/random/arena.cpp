#include "tests/engine/random/arena.h"

#include <algorithm>
#include <cstring>

#include "tests/engine/random/random_copies.h"

namespace memguard::test {
namespace {

constexpr std::size_t kMargin = 32;
constexpr std::size_t kWorthAnotherCall = 8 * kKiB;

const std::vector<std::uint8_t> kZeros(kGranule);

// A multiple of half a granule, at times a little off: large enough to step over holes.
std::size_t long_stride(Dice& dice) {
  return dice.between(1, 6) * kGranule / 2 + (dice.one_in(2) ? dice.between(0, 5000) : 0);
}

}  // namespace

Arena Arena::dense(Label where, Address base, std::size_t size) {
  Arena arena(where, base, size / kGranule, true);
  arena.clean(base, arena.end());
  return arena;
}

Arena Arena::reserved(std::size_t granules) {
  return {Label::kDevice, vendor().reserve(granules), granules, false};
}

void Arena::set_mapped(std::size_t granule, bool mapped) {
  if (mapped_[granule] == mapped) return;
  mapped_[granule] = mapped;
  if (mapped) {
    vendor().map(base_ + granule * kGranule);
  } else {
    vendor().unmap(base_ + granule * kGranule);
  }
}

void Arena::remap_at_random(Dice& dice) {
  const std::size_t sure_hole = dice.between(1, granules() - 2);
  for (std::size_t i = 0; i < granules(); ++i) {
    const bool was_mapped = mapped_[i];
    set_mapped(i, i != sure_hole && (i == sure_hole + 1 || !dice.one_in(3)));
    if (mapped_[i] && !was_mapped) clean(base_ + i * kGranule, base_ + (i + 1) * kGranule);
  }
}

void Arena::clean(Address begin, Address end) const {
  if (where_ == Label::kHost) {
    std::memset(pointer(begin), 0, end - begin);
    return;
  }
  for (; begin < end; begin += kGranule) write_device(begin, kZeros.data(), std::min(kGranule, end - begin));
}

bool Arena::is_clean() const {
  std::vector<std::uint8_t> bytes(kGranule);
  for (std::size_t i = 0; i < granules(); ++i) {
    if (!mapped_[i]) continue;
    if (where_ == Label::kHost) {
      std::memcpy(bytes.data(), pointer(base_ + i * kGranule), kGranule);
    } else {
      read_device(bytes.data(), base_ + i * kGranule, kGranule);
    }
    if (bytes != kZeros) return false;
  }
  return true;
}

std::optional<Side> Arena::try_to_place(Dice& dice, const Extent& extent, bool three_d) const {
  Side side{where_, base_ + dice.between(0, end() - base_ - 1)};
  if (dice.one_in(4)) {  // just before a border, so that rows straddle it
    side.base = std::max(base_, base_ + granule_of(side.base) * kGranule - dice.between(0, 2 * extent.width));
  }
  side.x = dice.one_in(2) ? dice.between(0, 100) : 0;
  side.y = dice.one_in(2) ? dice.between(0, 3) : 0;
  side.z = three_d && dice.one_in(2) ? dice.between(0, 2) : 0;
  const bool tight = dice.one_in(5) || extent.height > 20;
  side.pitch = tight ? side.x + extent.width + dice.between(0, 64) : long_stride(dice);
  side.slice_rows = side.y + extent.height + dice.between(0, 1);
  if (tight && !dice.one_in(4)) side.slice_rows += long_stride(dice) / side.pitch;
  if (!contains(side, extent)) return std::nullopt;
  return side;
}

bool Arena::contains(const Side& side, const Extent& extent) const {
  return side.base >= base_ && side.row(extent.height - 1, extent.depth - 1) + extent.width <= end();
}

bool Arena::has_every_byte(const Side& side, const Extent& extent) const {
  for (std::size_t i = 0; i < extent.height * extent.depth; ++i) {
    const Address row = side.row(i % extent.height, i / extent.height);
    if (!mapped_[granule_of(row)] || !mapped_[granule_of(row + extent.width - 1)]) return false;
  }
  return true;
}

bool Arena::spans_a_hole(const Side& side, const Extent& extent) const {
  const std::size_t last = granule_of(side.row(extent.height - 1, extent.depth - 1));
  for (std::size_t i = granule_of(side.base); i < last; ++i) {
    if (!mapped_[i]) return true;
  }
  return false;
}

Arena::Windows Arena::windows(const std::vector<Side>& sides, const Extent& extent) const {
  Windows parts;
  for (const Side& side : sides) {
    for (std::size_t i = 0; i < extent.height * extent.depth; ++i) {
      const Address row = side.row(i % extent.height, i / extent.height);
      const Address last = std::min(row + extent.width + kMargin, end());
      for (Address at = std::max(row - kMargin, base_); at < last;) {
        const Address next = std::min(last, base_ + (granule_of(at) + 1) * kGranule);
        if (mapped_[granule_of(at)]) parts.emplace_back(at, next);
        at = next;
      }
    }
  }
  std::sort(parts.begin(), parts.end());
  Windows merged;
  for (const auto& part : parts) {
    if (merged.empty() || part.first > merged.back().second + kWorthAnotherCall) {
      merged.push_back(part);
    } else {
      merged.back().second = std::max(merged.back().second, part.second);
    }
  }
  return merged;
}

}  // namespace memguard::test
