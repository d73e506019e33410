// Turns module offsets into functions, files and lines. It reads local files only: libdwfl, which
// would ask debuginfod servers, is not used.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "analysis/logs/records.h"

namespace memguard::command {

class Binary;

class Symbolizer {
 public:
  // `folders` hold copies of the binaries, by their file name or under .build-id/.
  explicit Symbolizer(std::vector<std::string> folders = {});
  ~Symbolizer();

  // Names each frame, and puts the calls that were inlined into it before it. `time` is when the stack
  // was taken: a binary without a build id is believed only if it is older than that.
  void resolve(logs::Stack& stack, uint64_t time);

  // A sentence for each binary that was missing or had changed.
  std::vector<std::string> notes() const;

 private:
  struct Module;
  Module& module_of(const logs::Frame& frame);

  std::vector<std::string> folders_;
  std::map<std::pair<std::string, std::string>, std::unique_ptr<Module>> modules_;
};

}  // namespace memguard::command
