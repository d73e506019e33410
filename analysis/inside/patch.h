// What a patched kernel runs before each access to global memory. The usual access lies in its instruction's
// window, and costs one load and a compare, and for a load one look at the value. Loads that wait for each
// other are what costs: the patch's saved registers push all else out of the cache.
#pragma once

#include "analysis/inside/noting.h"
#include "analysis/inside/pass.h"

namespace memguard::inside {

MEMGUARD_PATCH Sheet* sheet_of(Pass pass) { return static_cast<Sheet*>(memory_at(address_in(pass))); }

// Whether a load is about to get the fill, or a value that may be an address. A misaligned one is left to
// fault by itself, and the values of a bulk copy are not looked at.
MEMGUARD_PATCH bool loads_news(Pass pass, const Touch& touch) {
  constexpr uint32_t kWidest = 32;
  if ((bits_of(pass) & kMayPeek) == 0 || touch.size > kWidest || (touch.address & (touch.size - 1)) != 0)
    return false;
  if (touch.size < sizeof(uint64_t)) return fresh_word(touch.address & ~uint64_t{3}) == kUnwritten;
  if (touch.size > sizeof(Four)) return true;
  const Halves known = sheet_of(pass)->halves;
  const Four words = fresh_words(touch.address, touch.size);
  return words.x == kUnwritten || words.y == kUnwritten || words.z == kUnwritten || words.w == kUnwritten ||
         may_be_address(known, words.y) || may_be_address(known, words.w);
}

// A copy of narrow elements may shift them.
MEMGUARD_PATCH bool stores_fill(const Touch& touch) {
  constexpr uint32_t kLow = kUnwritten & 0xffff;
  constexpr uint32_t kHigh = kUnwritten >> 16;
  if (touch.detail == nullptr) return false;
  if (touch.size == 1) {
    const uint32_t byte = *static_cast<const uint8_t*>(touch.detail);
    return byte == (kLow & 0xff) || byte == (kHigh & 0xff) || byte == kLow >> 8;
  }
  if (touch.size == 2) {
    const uint32_t half = *static_cast<const uint16_t*>(touch.detail);
    return half == kLow || half == kHigh;
  }
  MEMGUARD_ROLLED
  for (uint32_t i = touch.size / sizeof(uint32_t); i-- != 0;) {
    const uint32_t word = static_cast<const uint32_t*>(touch.detail)[i];
    if (word == kUnwritten || word == (kLow << 16 | kHigh)) return true;
  }
  return false;
}

MEMGUARD_PATCH bool has_news_value(Pass pass, const Touch& touch) {
  return (touch.deeds & kReads) != 0 ? loads_news(pass, touch) : stores_fill(touch);
}

MEMGUARD_PATCH bool is_in_window(Pass pass, const Touch& touch) {
  MEMGUARD_ROLLED
  for (uint32_t probe = 0; probe < kProbes; ++probe) {
    const Window window =
        load_whole(instructions_of(sheet_of(pass))[home_of(touch.tag, homes_in(pass)) + probe].quiet);
    const uint64_t offset = touch.address - window.begin;
    if (window.tag == touch.tag)
      return offset < window.size && static_cast<uint32_t>(offset) + touch.size <= window.size;
    if (window.tag == 0) break;
  }
  return false;
}

// The place is noted before the value is looked at, since the look may fault.
MEMGUARD_RARE void note_news(Pass pass, Touch touch, bool in_window) {
  Sheet* sheet = sheet_of(pass);
  if (!in_window) note_place(sheet, homes_in(pass), touch);
  if (!in_window && !has_news_value(pass, touch)) return;
  if ((touch.deeds & kReads) != 0) return note_values(sheet, touch);
  if ((fresh(sheet->events) & Sheet::kMetFill) != 0) add_events(sheet, Sheet::kMovedFill);
}

MEMGUARD_PATCH void note(Pass pass, const Touch& touch) {
  if ((bits_of(pass) & kIsDirectory) != 0)
    pass = static_cast<const Pass*>(memory_at(address_in(pass)))[own_grid() & number_in(pass)];
  if (!is_for(pass, own_grid()) || touch.size == 0) return;
  const bool in_window = is_in_window(pass, touch);
  if (!in_window || has_news_value(pass, touch)) note_news(pass, touch, in_window);
}

}  // namespace memguard::inside
