// When a kernel's pointer names memory that has ended.
#pragma once

#include "analysis/core/operation.h"
#include "analysis/core/verdict.h"
#include "analysis/memory/table.h"

namespace memguard {

// Without a kernel, for a graph's copy.
Use use_of(const Kernel* kernel, Address pointer, uint16_t slot);
// As far as the table knows.
std::optional<Verdict> stale_pointer(const Table::View& table, const Use& use);

}  // namespace memguard
