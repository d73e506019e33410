// Files, lines and inlined calls by elfutils' libdw, which the library must not link.
#pragma once

#include <memory>

#include "analysis/core/stack.h"

namespace memguard {

// Gives libdw's function of that name, or null.
using LibdwFinder = void* (*)(const char* symbol);

class Dwarf {
 public:
  // Null without libdw, or without debug information. `descriptor` may be closed afterwards.
  static std::unique_ptr<Dwarf> open(int descriptor, LibdwFinder finder);
  virtual ~Dwarf() = default;

  // The calls that were inlined at `address`, and last the function that holds it. Names are not demangled,
  // and what is unknown is empty.
  virtual Stack locate(uint64_t address) = 0;
  // The folder that relative file names at `address` start from; may be empty.
  virtual std::string compilation_folder(uint64_t address) = 0;
};

}  // namespace memguard
