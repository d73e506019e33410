// The one word that a patched launch is handed. It holds all that the usual access needs before its first
// load, since a load costs as much as the rest of the check. nvcc reads this file too.
//
// The Sanitizer API keeps that word for a stream, so all nodes of a graph see the last one's, and a graph
// that the device launches may see any. So a pass names its launch, by the number that the driver gives each
// grid, and a graph is handed a directory of passes.
#pragma once

#include "analysis/inside/sheet.h"

namespace memguard::inside {

// From the lowest bit: whether it is a directory, whether loaded values may be looked at, the sheet's homes,
// the rest of the address, and a number. 0 is no pass.
enum class Pass : uint64_t {};

constexpr uint64_t kIsDirectory = 1;
constexpr uint64_t kMayPeek = 1 << 1;
constexpr uint32_t kHomesUnit = 1 << 2;
constexpr uint64_t kSheetAlignment = 1 << 10;
constexpr unsigned kAddressBits = 49;
constexpr uint32_t kNumbers = 1 << (64 - kAddressBits);

MEMGUARD_PATCH uint64_t bits_of(Pass pass) { return static_cast<uint64_t>(pass); }
MEMGUARD_PATCH uint64_t address_in(Pass pass) {
  return bits_of(pass) & ((uint64_t{1} << kAddressBits) - kSheetAlignment);
}
MEMGUARD_PATCH uint32_t homes_in(Pass pass) { return bits_of(pass) & (kSheetAlignment - kHomesUnit); }
// The low bits of a sheet's grid, or those that are a grid's place in a directory.
MEMGUARD_PATCH uint32_t number_in(Pass pass) { return static_cast<uint32_t>(bits_of(pass) >> kAddressBits); }

MEMGUARD_PATCH bool is_for(Pass pass, uint64_t grid) {
  return homes_in(pass) != 0 && number_in(pass) == grid % kNumbers;
}

MEMGUARD_PATCH Pass pass_to_sheet(uint64_t address, uint32_t homes, bool may_peek, uint64_t grid) {
  return Pass{address | homes | (may_peek ? kMayPeek : 0) | grid << kAddressBits};
}
// `size` is a power of two, at most kNumbers.
MEMGUARD_PATCH Pass pass_to_directory(uint64_t address, uint64_t size) {
  return Pass{address | kIsDirectory | (size - 1) << kAddressBits};
}

}  // namespace memguard::inside
