// A finding as people read it on a terminal.
#pragma once

#include <string>

#include "analysis/explain/finding.h"

namespace memguard {

// Whole lines, safe to print.
std::string message_text(const Finding& finding, int pid, std::optional<int> rank, const StackSource& stacks);

// Not so for a free, a mapping or an export, which moves no data: what relies on it fails in its turn.
bool refusal_loses_data(Rule rule);
// For a program that exits with 0 although such calls were refused: two whole lines.
std::string ignored_refusals_text(uint64_t refused);

}  // namespace memguard
