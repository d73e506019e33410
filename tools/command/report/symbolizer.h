// Turns module offsets into functions, files and lines. It reads local files only: libdwfl, which
// would ask debuginfod servers, is not used.
#pragma once

#include "analysis/core/binaries/binary.h"

namespace memguard::command {

struct SourceLine {
  uint64_t number;
  std::string text;
};

class Symbolizer {
 public:
  // `folders` hold copies of the binaries, by their file name or under .build-id/.
  explicit Symbolizer(std::vector<std::string> folders = {}) : folders_(std::move(folders)) {}

  // Names each frame, and puts the calls that were inlined into it before it. `time` is when the stack
  // was taken: a binary without a build id is believed only if it is older than that.
  void resolve(Stack& stack, uint64_t time);

  // The frame's line and `context` lines around it. Empty unless the binary that ran names the file,
  // and the file has not been edited since that binary was built.
  std::vector<SourceLine> source_lines(const Frame& frame, uint64_t context);

  // A sentence for each binary that was missing or had changed.
  std::vector<std::string> notes() const;

 private:
  struct Module {
    std::unique_ptr<Binary> binary;  // null if no file is the right build
    bool changed = false;
    bool needed = false;  // some frame of the user's own went without a line
  };
  Module& module_of(const Frame& frame);
  const std::string& full_path(const std::string& folder, const std::string& file);

  std::vector<std::string> folders_;
  std::map<std::pair<std::string, std::string>, Module> modules_;
  std::map<std::string, std::string> full_paths_;
  std::map<std::string, std::vector<uint32_t>> line_starts_;  // by source file
};

}  // namespace memguard::command
