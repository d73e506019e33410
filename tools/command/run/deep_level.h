// What `memguard run --level deep` adds to the program's environment.
#pragma once

#include <string>
#include <vector>

namespace memguard::command {

// Has the frameworks make an allocation for each tensor, where the user has not chosen their allocator. Gives
// what it has set, as NAME=value.
std::vector<std::string> choose_allocators();

}  // namespace memguard::command
