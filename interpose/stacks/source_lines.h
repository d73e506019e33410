// Files and lines by elfutils' libdw. It is loaded only when a finding needs it, and need not be installed.
#pragma once

#include <span>

#include "analysis/stack.h"

namespace memguard {

// `fd` is the module that all the frames lie in.
void add_source_lines(int fd, std::span<Frame* const> frames);

}  // namespace memguard
