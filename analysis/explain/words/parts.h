// The parts from which operation.cpp puts a message together.
#pragma once

#include "analysis/core/geometry.h"
#include "analysis/explain/explanation.h"

namespace memguard {

// The index's entries for the live ranges that reach into `range`, in order.
template <class Visit>
void each_live_in(const Table::View& table, Range range, Visit visit) {
  for (auto cursor = table.seek(range.begin); cursor && (*cursor).range.begin < range.end; cursor.advance()) {
    if (((*cursor).flags & flag::kLive) != 0) visit(*cursor);
  }
}

// Fills in the geometry, the cause, the pictures, the ranges and the sites. The caller concludes the message.
void explain_transfer(Finding& finding, const Table::View& table, const Transfer& transfer,
                      const Places& places, const Verdict& verdict, std::optional<Side> only = {});

// "2 rows of 1 B from device 0x7f40a0000000, pitch 4 MiB, to pageable host memory 0x7ffd5c1e0a10"
std::string transfer_text(const Transfer& transfer, const Places& places);

// The sentence that says why the verdict holds.
std::string cause_text(const Table::View& table, const Transfer& transfer, const Places& places,
                       const Verdict& verdict);

// Adds the plan's steps, and returns a sentence such as "Sent as 2 copies."
std::string explain_plan(Finding& finding, const Plan& plan);

// "[r###][....][r###]   6 MiB, 2 of 3 blocks mapped, r = rows read"
std::string reservation_picture(const Table::View& table, Range reservation, const Rows& rows, Side side);
// "[####wwww]!!!!!!!!   256 B allocated, w = bytes written, ! = outside it"
std::string allocation_picture(const Record& allocation, const Rows& rows, Side side);
// "[##wwww]!![!!!!###]   w = bytes written, ! = bytes outside the block". The rows begin in `block`.
std::string pool_picture(const Table::View& table, const Record& block, const Rows& rows, Side side);

void explain_bad_free(Finding& finding, const Table::View& table, Vendor vendor, const FreeCall& call);
void explain_bad_mapping(Finding& finding, const Table::View& table, Vendor vendor, const MappingCall& call);

void explain_cpu_access(Finding& finding, const CpuAccess& access);
void conclude_cpu_access(Finding& finding, const CpuAccess& access, Cause cause, const Handling& handling);

}  // namespace memguard
