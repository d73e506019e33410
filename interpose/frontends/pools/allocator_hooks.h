// The two calls that every allocator's hook feeds. They may be made under the allocator's lock: they call
// neither it nor a driver.
#pragma once

#include <string_view>

#include "interpose/process/runtime.h"

namespace memguard::pools {

// False until the first GPU call too, since there can be no pool before it.
bool blocks_are_on();

struct Block {
  Address address = 0;
  Size size = 0;
  Handle stream = 0;
  bool tensor = false;
  Size slack = 0;  // bytes after it that may be its own too
};
void block_made(const Block& block);
void block_ended(Address address);

// For the summary: why a framework's blocks were not seen in full. Empty if they were, or if it had none.
std::string_view pytorch_note(Runtime& runtime);
std::string_view cupy_note();

}  // namespace memguard::pools
