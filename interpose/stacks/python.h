// The calling thread's Python stack, in a process that has an interpreter.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/explain/finding.h"

namespace memguard {

// The interpreter's own traceback text; empty outside Python. It never waits for the interpreter's lock.
std::string python_traceback();
// Innermost first.
std::vector<PythonFrame> parse_traceback(std::string_view text);

}  // namespace memguard
