// What a process says at a clean exit.
#pragma once

#include "interpose/process/runtime.h"

namespace memguard {

// What the front ends have to say of what they could not see.
using Notes = std::vector<std::string> (*)(Runtime&);
inline constinit Notes g_summary_notes = nullptr;

void write_summary(Runtime& runtime);

}  // namespace memguard
