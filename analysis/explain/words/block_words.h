// Puts the blocks of pools into words.
#pragma once

#include "analysis/core/geometry.h"
#include "analysis/explain/finding.h"

namespace memguard {

// "live block of 4000 B at 0x7f40a0000000 on device 0".
std::string block_text(const Record& block);
// Says where `address` lies in the block, and cites the block and attaches its pool. `subject` begins the
// sentence, as "Argument 2" would.
void explain_block(Finding& finding, const Table::View& table, const Record& block, std::string_view subject,
                   Address address);
// For rows that begin in `block`: names what else they hit, draws them, and attaches the blocks around them.
void explain_rows_in_pool(Finding& finding, const Table::View& table, const Record& block, const Rows& rows,
                          Side side);

}  // namespace memguard
