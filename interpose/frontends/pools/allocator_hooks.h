// The two calls that every allocator's hook feeds. They may be made under the allocator's lock: they call
// neither it nor a driver.
#pragma once

#include <string_view>

#include "interpose/process/runtime.h"

namespace memguard::pools {

// False until the first GPU call too, since there can be no pool before it.
bool blocks_are_on();

// It adds the site, and whether a stream is being captured.
void block_made(NewBlock block);
void block_ended(Address address);

// For the summary: why a framework's blocks were not seen in full. Empty if they were, or if it had none.
std::string_view pytorch_note(Runtime& runtime);
std::string_view cupy_note();

}  // namespace memguard::pools
