// What a patched kernel notes of an access that is news. It changes nothing but the launch's sheet and
// answer, and decides nothing.
#pragma once

#include "analysis/inside/shared_words.h"

namespace memguard::inside {

struct Touch {
  uint32_t tag;  // of its instruction
  uint32_t size;
  uint32_t deeds;
  uint64_t address;
  // For a store, the new value. For a load, a 32-bit mask of the bytes that the kernel uses. Either may be
  // null.
  const void* detail;
};

// Whoever is last to store has read the word again afterwards, so the answer ends with the newest value.
template <class Word>
MEMGUARD_PATCH void copy_to_answer(const Sheet* sheet, const Word& word) {
  const uint64_t offset = reinterpret_cast<uint64_t>(&word) - reinterpret_cast<uint64_t>(sheet);
  Word& twin = *static_cast<Word*>(memory_at(sheet->answer + offset));
  for (Word told = 0, now = fresh(word); now != told; now = fresh(word)) {
    put(twin, told = now);
    fence_to_host();
  }
}

MEMGUARD_RARE void add_events(Sheet* sheet, uint64_t events) {
  if (add_bits(sheet->events, events | Sheet::kAnswered)) copy_to_answer(sheet, sheet->events);
}

// The first bounds that end after `address`.
MEMGUARD_PATCH uint32_t first_ending_after(const Bounds* bounds, uint32_t count, uint64_t address) {
  uint32_t first = 0;
  while (first < count) {
    const uint32_t middle = (first + count) / 2;
    if (bounds[middle].end > address) {
      count = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

// The first of the places that an instruction may take.
MEMGUARD_PATCH uint32_t home_of(uint32_t tag, uint32_t homes) {
  return static_cast<uint32_t>(uint64_t{tag * 0x9e3779b1} * homes >> 32);
}

// Null if it has none, and none is free.
MEMGUARD_PATCH Instruction* take_place(Sheet* sheet, uint32_t homes, uint32_t tag, uint32_t probes) {
  MEMGUARD_ROLLED
  for (uint32_t probe = 0; probe < probes; ++probe) {
    Instruction& place = instructions_of(sheet)[(probe < kProbes ? home_of(tag, homes) : homes) + probe];
    uint32_t holder = place.quiet.tag;  // which never changes, once it is set
    if (holder == 0) holder = take_if_free(place.quiet.tag, tag);
    if (holder == 0 || holder == tag) return &place;
  }
  return nullptr;
}

// After a change to an instruction, which has reached memory, since its atomic has returned. One that has
// been suspect stays in the answer, whatever it does later.
MEMGUARD_RARE void answer_if_suspect(Sheet* sheet, const Bounds* bounds, Instruction& own) {
  const uint64_t highest = fresh(own.highest) >> kReachBits;
  const bool crosses = highest != 0 && kMostBounds + 2 - (fresh(own.lowest) >> kReachBits) == highest &&
                       (bounds[highest - 1].traits & Bounds::kFollows) != 0;
  if (!crosses && (fresh(own.end) | fresh(own.inverted_unwritten) | (fresh(own.deeds) & kInAnswer)) == 0)
    return;
  if (add_bits(own.deeds, kInAnswer)) fence();
  MEMGUARD_ROLLED
  for (const uint64_t* word = &own.deeds; word <= &own.inverted_unwritten; ++word)
    copy_to_answer(sheet, *word);
  copy_to_answer(sheet, own.quiet.tag);
  add_events(sheet, Sheet::kSuspect);
}

// Exact near the start and at the very end. Between them it doubles for a while, and then leaps, so that a
// sweep seldom raises it.
MEMGUARD_PATCH uint64_t rounded_reach(uint64_t reach, uint64_t size) {
  constexpr uint64_t kDoubled = 16 << 10;
  if (reach <= kExactReach || reach == size) return reach;
  uint64_t rounded = reach <= kDoubled ? kExactReach : size;
  while (rounded < reach) rounded *= 2;
  return rounded < size ? rounded : size - 1;
}

// Of the bytes from `begin` to `end`, it keeps those near the access.
MEMGUARD_PATCH void set_window(Instruction& own, const Touch& touch, uint64_t begin, uint64_t end) {
  constexpr uint64_t kHalfWindow = uint64_t{1} << 30;
  if (begin < touch.address && touch.address - begin > kHalfWindow) begin = touch.address - kHalfWindow;
  const uint64_t size = end - begin < 2 * kHalfWindow ? end - begin : 2 * kHalfWindow;
  store_whole(own.quiet, {begin, static_cast<uint32_t>(size), touch.tag});
}

MEMGUARD_RARE void tell_deeds(Sheet* sheet, Bounds& given, uint32_t deeds) {
  if (!add_bits(given.deeds, deeds)) return;
  copy_to_answer(sheet, given.deeds);
  add_events(sheet, 0);
}

// Every instruction of every launch comes here, so its atomics do not wait for each other.
MEMGUARD_PATCH void note_within(Sheet* sheet, Bounds* bounds, uint32_t index, Instruction& own,
                                const Touch& touch) {
  const Bounds given = bounds[index];
  const uint64_t size = given.end - given.begin;
  const uint64_t used = touch.address + touch.size - given.begin;
  uint64_t reach = (given.traits & Bounds::kBeside) == 0 || used > size ? size : rounded_reach(used, size);
  const bool follows = (given.traits & Bounds::kFollows) != 0;
  const uint32_t deeds = touch.deeds | (follows && touch.address <= given.begin ? kAtStart : 0U);
  const uint32_t its_deeds = touch.deeds | (used >= size ? kAtEnd : 0U);
  const bool is_to_tell = (given.traits & Bounds::kTold) != 0 && (given.deeds & its_deeds) != its_deeds;
  const uint64_t highest = touch_word(index + 1, reach);
  const uint64_t lowest = touch_word(kMostBounds - index, reach);
  if (!is_first_in_warp(&own, highest | uint64_t{deeds | its_deeds} << 56)) return;
  const uint64_t old_deeds = fetch_or(own.deeds, deeds);
  const uint64_t old_highest = fetch_max(own.highest, highest);
  const uint64_t old_lowest = fetch_max(own.lowest, lowest);
  // The window must not be smaller than another thread's.
  if (old_highest > highest && old_highest >> kReachBits == index + 1) reach = old_highest & kMostReach;
  set_window(own, touch, given.begin + (follows && ((old_deeds | deeds) & kAtStart) == 0 ? 1 : 0),
             given.begin + reach);
  const bool has_changed = (old_deeds & deeds) != deeds || old_highest < highest || old_lowest < lowest;
  if (is_to_tell) tell_deeds(sheet, bounds[index], its_deeds);
  if (has_changed) answer_if_suspect(sheet, bounds, own);
}

// Says whether the instruction has changed, and gives the bytes that are now no news. Both ends are addresses
// that it has used. Once they are far apart, each moves only by an eighth or more.
MEMGUARD_PATCH bool note_outside(Instruction& own, uint64_t& begin, uint64_t& end) {
  constexpr uint64_t kExact = 64 << 10;
  const uint64_t known_begin = ~fresh(own.inverted_begin);
  const uint64_t known_end = fresh(own.end);
  const uint64_t step =
      known_end > known_begin && known_end - known_begin > kExact ? (known_end - known_begin) / 8 : 0;
  bool changed = begin < known_begin && known_begin - begin > step && raise_to(own.inverted_begin, ~begin);
  changed |= end > known_end && end - known_end > step && raise_to(own.end, end);
  if (known_begin < begin) begin = known_begin;
  if (known_end > end) end = known_end;
  return changed;
}

// An atomic on one or two bytes loads and swaps the whole word that holds them.
MEMGUARD_PATCH void keep_word_within(Touch& touch, const Bounds& given) {
  const uint64_t end = touch.address + touch.size;
  if (touch.size != sizeof(uint32_t) || (touch.deeds & kReads) == 0 || given.begin >= end) return;
  if (touch.address < given.begin) touch.address = given.begin;
  touch.size = static_cast<uint32_t>((end < given.end ? end : given.end) - touch.address);
}

// For an access that is not all in one block. `first` is the first that ends after its address.
MEMGUARD_RARE void note_stray(Sheet* sheet, Touch touch, uint32_t first) {
  Bounds* bounds = bounds_of(sheet, sheet->homes);
  const uint32_t count = sheet->bounds_count;
  if (first < count) keep_word_within(touch, bounds[first]);
  const uint64_t last =
      touch.address + touch.size < touch.address ? ~uint64_t{0} : touch.address + touch.size;
  // It may run through several that border each other.
  uint64_t covered = touch.address;
  uint32_t after = first;
  while (covered < last && after < count && bounds[after].begin <= covered) covered = bounds[after++].end;

  Instruction* own = take_place(sheet, sheet->homes, touch.tag, covered < last ? kProbes + kSpare : kProbes);
  if (own == nullptr) return;
  MEMGUARD_ROLLED
  for (uint32_t index = first; index < after; ++index) note_within(sheet, bounds, index, *own, touch);
  if (covered >= last) return;
  uint64_t begin = covered;
  uint64_t end = last;
  bool changed = add_bits(own->deeds, touch.deeds);
  changed |= note_outside(*own, begin, end);
  if (changed) answer_if_suspect(sheet, bounds, *own);
  // The window ends where bounds begin.
  if (after != 0 && begin < bounds[after - 1].end) begin = bounds[after - 1].end;
  if (after < count && end > bounds[after].begin) end = bounds[after].begin;
  set_window(*own, touch, begin, end);
}

// For an access outside its instruction's window.
MEMGUARD_RARE void note_place(Sheet* sheet, uint32_t homes, Touch touch) {
  Bounds* bounds = bounds_of(sheet, homes);
  const uint32_t count = sheet->bounds_count;
  const uint32_t index = first_ending_after(bounds, count, touch.address);
  if (index == count || touch.address < bounds[index].begin || touch.size > bounds[index].end - touch.address)
    return note_stray(sheet, touch, index);
  Instruction* own = take_place(sheet, homes, touch.tag, kProbes);
  // One that goes back and forth among many blocks, as in a foreach kernel, has no news. An older value in
  // the cache only makes it seem to have.
  if (own != nullptr && ((bounds[index].traits & Bounds::kTold) != 0 || own->highest >> kReachBits <= index ||
                         own->lowest >> kReachBits < kMostBounds - index))
    note_within(sheet, bounds, index, *own, touch);
}

// Among millions of random words, one is the fill by chance. So in a large block it takes two in a row.
MEMGUARD_PATCH void note_unwritten(Sheet* sheet, const Touch& touch, uint64_t address) {
  constexpr uint64_t kSmallBlock = 64 << 10;
  const auto* word = static_cast<const uint32_t*>(memory_at(address));
  if (touch.deeds == kReads && touch.detail != nullptr && touch.size > sizeof *word &&
      (*static_cast<const uint32_t*>(touch.detail) >> (address - touch.address) & 0xf) == 0)
    return;
  Bounds* bounds = bounds_of(sheet, sheet->homes);
  const uint32_t index = first_ending_after(bounds, sheet->bounds_count, address);
  if (index == sheet->bounds_count) return;
  const Bounds& given = bounds[index];
  if (address < given.begin || (given.traits & Bounds::kMayBeFilled) == 0) return;
  if (given.end - given.begin > kSmallBlock && address - given.begin >= sizeof *word &&
      given.end - address >= 2 * sizeof *word && fresh(word[-1]) != kUnwritten &&
      fresh(word[1]) != kUnwritten)
    return;
  Instruction* own = take_place(sheet, sheet->homes, touch.tag, kProbes + kSpare);
  if (own == nullptr) return;
  add_events(sheet, Sheet::kMetFill);
  add_bits(own->deeds, touch.deeds);
  if (raise_to(own->inverted_unwritten, ~address)) answer_if_suspect(sheet, bounds, *own);
}

MEMGUARD_PATCH void note_loaded(Sheet* sheet, uint64_t value) {
  uint64_t* loaded = loaded_of(sheet, sheet->homes);
  MEMGUARD_ROLLED
  for (uint32_t probe = 0; probe < kMostLoaded; ++probe) {
    uint64_t& place = loaded[((value >> 9) + probe) % kMostLoaded];
    uint64_t holder = fresh(place);
    if (holder == 0) holder = take_if_free(place, value);
    if (holder == 0) {
      copy_to_answer(sheet, place);
      add_events(sheet, 0);
    }
    if (holder == 0 || holder == value) return;
  }
  add_events(sheet, Sheet::kLoadedMany);
  put(sheet->halves.count, 0U);
}

MEMGUARD_PATCH bool may_be_address(Halves known, uint32_t high_half) {
  return high_half - known.first < known.count;
}

// Of an aligned load.
MEMGUARD_RARE void note_values(Sheet* sheet, Touch touch) {
  MEMGUARD_ROLLED
  for (uint32_t offset = 0; offset < touch.size; offset += sizeof(uint32_t)) {
    const uint64_t address = (touch.address & ~uint64_t{3}) + offset;
    const uint32_t word = fresh_word(address);
    if (word == kUnwritten) note_unwritten(sheet, touch, address);
    if (offset % sizeof(uint64_t) != 0 && may_be_address(sheet->halves, word))
      note_loaded(sheet, uint64_t{word} << 32 | fresh_word(address - sizeof word));
  }
}

}  // namespace memguard::inside
