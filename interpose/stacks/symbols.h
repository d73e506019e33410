// Resolves frames within the process, for messages and suppressions. `memguard report` does it more fully
// later.
#pragma once

#include <optional>
#include <span>

#include "analysis/address.h"
#include "analysis/stack.h"

namespace memguard {

// Fills in functions from the modules' symbol tables, and files and lines where a module has line tables and
// libdw is installed. That takes hundreds of kilobytes of stack. A file whose build id is not the frame's is
// left alone.
void resolve(Stack& stack);

struct Variable {
  std::string name;
  Size size = 0;
};
// The static variable that begins at `address`, if its module's symbol table has it.
std::optional<Variable> variable_at(Address address);

}  // namespace memguard
