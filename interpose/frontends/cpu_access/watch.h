// The front end for the CPU's own loads and stores.
#pragma once

#include "interpose/attach/entry_point.h"
#include "interpose/process/runtime.h"

namespace memguard::cpu_access {

// Call for each range that `library` makes. The first of device memory installs the SIGSEGV handler.
void watch(Runtime& runtime, Library& library, const Record& record);

}  // namespace memguard::cpu_access
