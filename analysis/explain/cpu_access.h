// Puts a verdict on an access by the CPU into words.
#pragma once

#include "analysis/explain/operation.h"

namespace memguard {

void explain_cpu_access(Finding& finding, const CpuAccess& access);
void conclude_cpu_access(Finding& finding, const CpuAccess& access, Cause cause, const Handling& handling);

}  // namespace memguard
