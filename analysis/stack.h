// Call stacks, in the form that outlives a process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memguard {

// Names a stack within one process. Equal stacks have equal ids.
using StackId = uint32_t;
inline constexpr StackId kNoStack = 0;

struct Frame {
  std::string module;
  std::string build_id;  // hex
  uint64_t offset = 0;   // the return address less the module's load bias
  // Empty until resolved.
  std::string function;
  std::string file;
  unsigned line = 0;
};

// Innermost first.
using Stack = std::vector<Frame>;

// Whether the frame belongs to a vendor's library or runtime, and so is not the line that a user wants.
bool is_vendor_frame(const Frame& frame);

}  // namespace memguard
