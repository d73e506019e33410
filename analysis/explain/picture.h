// One-line pictures of a side of a transfer over the memory that it touches.
#pragma once

#include <optional>
#include <string>

#include "analysis/geometry.h"
#include "analysis/state/table.h"

namespace memguard {

// "[r###][....][r###]   6 MiB, 2 of 3 blocks mapped, r = rows read"
std::string reservation_picture(const Table::View& table, Range reservation, const Rows& rows, Side side);
// "[####wwww]!!!!!!!!   256 B allocated, w = bytes written, ! = outside it"
std::string allocation_picture(const Record& allocation, const Rows& rows, Side side);

}  // namespace memguard
