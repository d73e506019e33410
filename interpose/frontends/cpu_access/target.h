// Tells a fault on device memory from all the others.
#pragma once

#include "analysis/core/operation.h"
#include "analysis/memory/table.h"
#include "interpose/frontends/cpu_access/machine.h"

namespace memguard::cpu_access {

// What the table knows of a faulting address.
struct Target {
  CpuAccess::What what;
  Record record;
  bool certain = true;   // that the host has not taken the address over since
  bool aliased = false;  // its bytes can also be reached from another process, or at another address
};

// Nothing if the address is not the GPU's.
// Without `may_wait` the table's lock is only tried, since its holder may be this thread or none at all.
std::optional<Target> target_of(const Table& table, const Fault& fault, bool may_wait);

}  // namespace memguard::cpu_access
