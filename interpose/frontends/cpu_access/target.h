// Tells a fault on device memory from all the others.
#pragma once

#include "interpose/frontends/cpu_access/findings.h"

namespace memguard::cpu_access {

bool is_device_memory(const Record& record);
// Without `may_wait` the table's lock is only tried, since its holder may be this thread or none at all.
Target target_of(const Table& table, const Fault& fault, bool may_wait);

}  // namespace memguard::cpu_access
