// The calling thread's Python stack, in a process that has an interpreter.
#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>
#include <vector>

#include "analysis/explain/finding.h"
#include "interpose/attach/entry_point.h"

namespace memguard {

template <class T>
T* python_symbol(const char* name) {
  void* symbol = plain_dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) dlerror();
  return reinterpret_cast<T*>(symbol);
}

// The interpreter's own traceback text; empty outside Python. It never waits for the interpreter's lock.
std::string python_traceback();
// Innermost first.
std::vector<PythonFrame> parse_traceback(std::string_view text);

}  // namespace memguard
