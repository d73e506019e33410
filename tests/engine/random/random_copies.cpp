#include "tests/engine/random/random_copies.h"

#include <cstdio>
#include <cstring>

#include "tests/engine/random/arena.h"
#include "tests/support/case_frame.h"

namespace memguard::test {
namespace {

constexpr std::size_t kCopiesForEachLayout = 100;
constexpr std::size_t kCombRows = 200;
constexpr std::size_t kDenseSize = 2 * kGranule;

enum class Sort { kDeliverable, kHole, kOverlap };

struct World {
  std::vector<std::uint8_t> heap = std::vector<std::uint8_t>(kDenseSize);
  std::vector<Arena> sparse{Arena::reserved(12), Arena::reserved(12)};
  std::vector<Arena> dense{Arena::dense(Label::kDevice, vendor().allocate(kDenseSize), kDenseSize),
                           Arena::dense(Label::kHost, vendor().allocate_pinned(kDenseSize), kDenseSize),
                           Arena::dense(Label::kHost, address_of(heap.data()), kDenseSize)};
  Arena comb = Arena::reserved(2 * kCombRows);  // a hole after every row

  World() {
    for (std::size_t row = 0; row < kCombRows; ++row) comb.set_mapped(2 * row, true);
  }

  void check_for_stray_writes() const {
    for (const Arena& arena : sparse) CHECK(arena.is_clean());
    for (const Arena& arena : dense) CHECK(arena.is_clean());
  }
};

struct Trial {
  Request request;
  const Arena* to;
  const Arena* from;  // null for a fill
};

Extent random_extent(Dice& dice, bool three_d) {
  const std::size_t depth = three_d ? dice.between(1, 3) : 1;
  if (dice.one_in(8)) return {dice.between(1, 200), dice.between(100, 400), depth};
  return {dice.between(1, dice.one_in(20) ? 64 * kKiB : 2000), dice.between(1, 5), depth};
}

std::optional<Side> place(Dice& dice, const Arena& arena, const Request& request, bool whole) {
  const Extent& extent = request.copy.extent;
  // Left to chance, few fills would have a hole between their rows.
  const int tries_for_a_gap = dice.one_in(2) ? 60 : 0;
  for (int attempt = 0; attempt < 100; ++attempt) {
    std::optional<Side> side = arena.try_to_place(dice, extent, request.three_d);
    if (!side) continue;
    if (const std::size_t element = request.fill_element) {
      side = on_device(side->row(0, 0) / element * element, side->pitch / element * element);
    }
    if (attempt < tries_for_a_gap && !arena.spans_a_hole(*side, extent)) continue;
    if (arena.has_every_byte(*side, extent) == whole) return side;
  }
  return std::nullopt;
}

// The same rows moved by a few bytes or rows, and at times with another pitch.
std::optional<Side> place_beside(Dice& dice, const Arena& arena, Side side, const Extent& extent) {
  side.base += dice.between(0, 2 * extent.width) - extent.width;
  side.base += (dice.between(0, 2) - 1) * side.pitch;
  if (dice.one_in(3)) side.pitch += dice.between(1, 40);
  if (!arena.contains(side, extent) || !arena.has_every_byte(side, extent)) return std::nullopt;
  return side;
}

Side place_on_comb(Dice& dice, const Arena& comb, const Request& request) {
  const std::size_t element = std::max<std::size_t>(request.fill_element, 1);
  return on_device(comb.base() + dice.between(0, 999) * element, 2 * kGranule, kCombRows);
}

std::optional<Trial> try_to_draw(Dice& dice, const World& world, Sort sort) {
  Request request{};
  request.manner = dice.one_in(6) ? Manner::kCaptured : dice.one_in(2) ? Manner::kQueued : Manner::kBlocking;
  if (sort != Sort::kOverlap && dice.one_in(8)) request.fill_element = 1U << dice.between(0, 2);
  if (request.fill_element > 1 && !vendor().fills_rows_with_words()) request.fill_element = 1;
  request.fill_value = static_cast<std::uint32_t>(dice.between(0, 0xffffffff));
  request.three_d = request.fill_element == 0 && dice.one_in(2);
  const bool on_comb = sort == Sort::kDeliverable && dice.one_in(100);
  Extent& extent = request.copy.extent;
  extent = on_comb ? Extent{dice.between(1, 5000), dice.between(100, kCombRows)}
                   : random_extent(dice, request.three_d);
  if (const std::size_t element = request.fill_element)
    extent.width = (extent.width + element - 1) / element * element;

  const std::size_t chosen = dice.between(0, 1);
  const Arena* arena = on_comb ? &world.comb : &world.sparse[chosen];
  if (sort == Sort::kOverlap && dice.one_in(3)) arena = &world.dense[0];
  const std::optional<Side> side =
      on_comb ? place_on_comb(dice, *arena, request) : place(dice, *arena, request, sort != Sort::kHole);
  if (!side) return std::nullopt;
  request.copy.to = *side;
  if (request.fill_element != 0) return Trial{request, arena, nullptr};

  const Arena* other = dice.one_in(4) ? &world.sparse[1 - chosen] : &world.dense[dice.between(0, 2)];
  if (sort == Sort::kOverlap) other = arena;
  const std::optional<Side> other_side =
      sort == Sort::kOverlap ? place_beside(dice, *other, *side, extent) : place(dice, *other, request, true);
  if (!other_side) return std::nullopt;
  request.copy.from = *other_side;
  if (dice.one_in(2)) return Trial{request, arena, other};
  std::swap(request.copy.to, request.copy.from);
  return Trial{request, other, arena};
}

Trial draw(Dice& dice, const World& world, Sort sort) {
  for (;;) {
    if (const std::optional<Trial> trial = try_to_draw(dice, world, sort)) return *trial;
  }
}

void print_side(const char* name, const Side& side, const Arena& arena) {
  std::printf("  %s %s %p (+%zu), pitch %zu, %zu rows a slice, at %zu,%zu,%zu\n", name,
              side.label == Label::kHost ? "host" : "device", pointer(side.base), side.base - arena.base(),
              side.pitch, side.slice_rows, side.x, side.y, side.z);
}

void print_trial(const Trial& trial) {
  const Request& request = trial.request;
  const char* const manners[] = {"blocking", "queued", "captured"};
  std::printf("%s %dD, %zu x %zu x %zu, fill element %zu\n", manners[static_cast<int>(request.manner)],
              request.three_d ? 3 : 2, request.copy.extent.width, request.copy.extent.height,
              request.copy.extent.depth, request.fill_element);
  print_side("to", request.copy.to, *trial.to);
  if (trial.from != nullptr) print_side("from", request.copy.from, *trial.from);
}

// Whether the call succeeded. Success must move exactly the named bytes, and failure none.
bool attempt(ByteModel& model, const Trial& trial) {
  const Request& request = trial.request;
  const Copy& copy = request.copy;
  std::vector<std::pair<const Arena*, Arena::Windows>> watched;
  if (trial.from == trial.to) {
    watched.emplace_back(trial.to, trial.to->windows({copy.to, copy.from}, copy.extent));
  } else {
    watched.emplace_back(trial.to, trial.to->windows({copy.to}, copy.extent));
    if (trial.from != nullptr)
      watched.emplace_back(trial.from, trial.from->windows({copy.from}, copy.extent));
  }
  for (const auto& [arena, windows] : watched) {
    for (const auto& [begin, end] : windows) model.watch(arena->where(), begin, end - begin);
  }

  const int result = vendor().perform(request);
  if (result == 0 && trial.from != nullptr) model.copy(copy.to, copy.from, copy.extent);
  if (result == 0 && trial.from == nullptr)
    model.fill(copy.to, copy.extent, request.fill_value, request.fill_element);
  CHECK(std::strcmp(model.look(), "right") == 0);

  model.forget(0, SIZE_MAX);
  for (const auto& [arena, windows] : watched) {
    for (const auto& [begin, end] : windows) arena->clean(begin, end);
  }
  return result == 0;
}

void run(Sort sort, const char* count_key, const char* failed_key) {
  static World world;
  Dice dice(setting("RANDOM_SEED", 1) * 3 + static_cast<std::size_t>(sort));
  const std::size_t count = setting("RANDOM_COPIES", 3000) / (sort == Sort::kDeliverable ? 1 : 5);
  ByteModel model;
  long long failed = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % kCopiesForEachLayout == 0) {
      world.check_for_stray_writes();
      for (Arena& arena : world.sparse) arena.remap_at_random(dice);
    }
    const Trial trial = draw(dice, world, sort);
    try {
      failed += attempt(model, trial) ? 0 : 1;
    } catch (...) {
      std::printf("number %zu: ", i);
      print_trial(trial);
      throw;
    }
  }
  world.check_for_stray_writes();
  note(count_key, static_cast<long long>(count));
  note(failed_key, failed);
}

}  // namespace

CASE(deliverable) { run(Sort::kDeliverable, "deliverable", "deliverable_failed"); }

CASE(holes) { run(Sort::kHole, "holes", "holes_failed"); }

CASE(overlaps) { run(Sort::kOverlap, "overlaps", "overlaps_failed"); }

}  // namespace memguard::test
