// Tells which loaded module holds a code address.
#pragma once

#include <link.h>

#include <span>
#include <string>

#include "analysis/core/address.h"
#include "analysis/core/stack.h"

namespace memguard {

// A frame for each return address, with its module's absolute path and build id. Code outside any module has
// neither.
Stack frames_at(std::span<const Address> return_addresses);
// How many modules have been loaded, and unloaded, so far.
uint64_t modules_loaded();
uint64_t modules_unloaded();
// The addresses of the module that holds this function.
Range own_module();
std::string program_path();

}  // namespace memguard
