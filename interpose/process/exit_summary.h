// What a process says at a clean exit.
#pragma once

#include "interpose/process/runtime.h"

namespace memguard {

// What the pools, and the level `deep`, have to say of what they could not see.
using Notes = std::vector<std::string> (*)(Runtime&);
inline constinit std::array<Notes, 2> g_summary_notes{};
// Reports what is known only once queued work has run.
inline constinit std::atomic<void (*)()> g_before_flush{nullptr};

void write_summary(Runtime& runtime, int exit_status);
// From now on, a SIGTERM that ends the process writes a short summary first.
void keep_totals_at_termination();

}  // namespace memguard
