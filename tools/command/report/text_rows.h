// Stacks, and who has the memory, for a terminal. `report`, `run` and `inspect` share them.
#pragma once

#include "tools/command/report/report.h"
#include "tools/command/terminal.h"

namespace memguard::command {

Row frame_row(std::string_view label, const Frame& frame, const Palette& palette, bool stressed);
// Adds a row of label, function and place for the user's own frame, or with `full` for every frame.
void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows);
// The lines that say where a range was made and ended.
std::string range_sites(const logs::Range& range, const Palette& palette, bool full, std::string_view indent);

// Its size, what it is, `remark`, and its line.
Row holder_row(const Holder& holder, const std::string& remark, const Palette& palette);
std::string shortage_lines(Report& report, const logs::Failures& failures, const Palette& palette, bool full);
// For one process.
std::string peak_lines(Report& report, size_t process, const Palette& palette, bool full);

}  // namespace memguard::command
