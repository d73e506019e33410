// The front end for the CPU's own loads and stores.
#pragma once

#include "analysis/core/record.h"
#include "interpose/attach/entry_point.h"

namespace memguard::cpu_access {

// Call when `library` has made device memory. The first call installs the SIGSEGV handler.
void watch(Library& library, Vendor vendor);

}  // namespace memguard::cpu_access
