// Parts of the text report that `memguard inspect` shares.
#pragma once

#include "analysis/logs/records.h"
#include "tools/command/terminal.h"

namespace memguard::command {

// Adds a row of label, function and place for the user's own frame, or with `full` for every frame.
void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows);
// The lines that say where a range was made and ended.
std::string range_sites(const logs::Range& range, const Palette& palette, bool full, std::string_view indent);

}  // namespace memguard::command
