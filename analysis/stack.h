// Call stacks, in the form that outlives a process.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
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
  std::vector<Frame> inlined;  // the functions whose code the compiler put there, innermost first
};

// Innermost first.
using Stack = std::vector<Frame>;

// A name that is not a C++ symbol comes back as it is.
std::string demangled(std::string_view symbol);

// The stack with a frame of its own for each inlined function.
Stack with_inlined(const Stack& stack);

// Whether the frame is the user's, and not in a vendor's runtime, a system header or an installed package.
bool is_users(const Frame& frame);

}  // namespace memguard
