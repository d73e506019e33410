// Resolves frames within the process, for messages and suppressions. `memguard report` does it more fully
// later.
#pragma once

#include <mutex>

#include "analysis/core/binaries/binary.h"

namespace memguard {

class Symbols {
 public:
  // Fills in functions, and where a module has line tables and libdw is installed, files, lines and the
  // frames of inlined calls. That takes hundreds of kilobytes of stack. A file whose build id is not the
  // frame's is left alone.
  void resolve(Stack& stack);

 private:
  using Module = std::pair<std::string, std::string>;  // a path, and a build id

  // A thread takes a binary out while it reads, so that it holds no lock in libdw or the loader.
  std::unique_ptr<Binary> take(const Module& module, bool with_lines);
  void put_back(const Module& module, std::unique_ptr<Binary> binary);

  std::mutex mutex_;
  std::map<Module, std::unique_ptr<Binary>> binaries_;
};

// The static variable that begins at `address`, if its module's symbol table has it.
std::optional<Variable> variable_at(Address address);

}  // namespace memguard
