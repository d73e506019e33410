// Explains rejected calls that free, map or export memory, and faults of the GPU itself.
#pragma once

#include "analysis/explain/finding.h"
#include "analysis/operation.h"

namespace memguard {

void explain_bad_free(Finding& finding, const Table::View& table, Vendor vendor, const FreeCall& call);
void explain_bad_mapping(Finding& finding, const Table::View& table, Vendor vendor, const MappingCall& call);

// Lists the ranges that ended last, since a kernel may have used one.
void explain_gpu_fault(Finding& finding, const Table::View& table);

}  // namespace memguard
