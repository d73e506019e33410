// Puts a verdict on a copy or fill into words, with every number.
#pragma once

#include <string>

#include "analysis/explain/finding.h"
#include "analysis/verdict.h"

namespace memguard {

// Fills in the geometry, the cause, the pictures, the ranges and the sites. The caller concludes the message.
void explain_transfer(Finding& finding, const Table::View& table, const Transfer& transfer,
                      const Places& places, const Verdict& verdict);

// "2 rows of 1 B from device 0x7f40a0000000, pitch 4 MiB, to pageable host memory 0x7ffd5c1e0a10"
std::string transfer_text(const Transfer& transfer, const Places& places);

// The sentence that says why the verdict holds.
std::string cause_text(const Table::View& table, const Transfer& transfer, const Places& places,
                       const Verdict& verdict);

// Adds the plan's steps, and returns a sentence such as "Sent as 2 copies."
std::string explain_plan(Finding& finding, const Plan& plan);

}  // namespace memguard
