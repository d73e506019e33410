// Turns a ledger's accounts into holders, one for each line of the program.
#pragma once

#include "analysis/core/memory_use.h"
#include "analysis/explain/finding.h"
#include "analysis/memory/ledger.h"
#include "analysis/memory/shared/snapshot.h"

namespace memguard {

// The largest first.
std::vector<Holder> holders_of(std::vector<Ledger::Entry> entries, const StackSource& stacks,
                               size_t most = SIZE_MAX);

// It holds the table's lock only while it copies, since `stacks` may take it too.
Usage usage_of(const Table& table, const StackSource& stacks);

Ledger ledger_of(const Snapshot& snapshot);

}  // namespace memguard
