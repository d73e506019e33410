// Tells which loaded module holds a code address.
#pragma once

#include <link.h>

#include <span>
#include <string>
#include <vector>

#include "analysis/address.h"

namespace memguard {

struct Placement {
  std::string path;  // absolute; empty for code outside any module
  std::string build_id;
  uint64_t offset = 0;
};

// One for each return address.
std::vector<Placement> place_in_modules(std::span<const Address> return_addresses);
// How many modules have been unloaded so far.
uint64_t modules_unloaded();
// The addresses of the module that holds this function.
Range own_module();
std::string program_path();

}  // namespace memguard
