// Call stacks, in the form that outlives a process.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace memguard {

// Names a stack within one process. Equal stacks have equal ids.
using StackId = uint32_t;
inline constexpr StackId kNoStack = 0;

// Where a frame's names come from.
enum class Resolution : uint8_t {
  kLogged,   // from the process itself, if it gave any
  kBinary,   // from the very binary that ran
  kMissing,  // the binary cannot be read here
  kChanged,  // the file at that path is another build
};

struct Frame {
  std::string module;
  std::string build_id;  // hex
  uint64_t offset = 0;   // the return address less the module's load bias
  // Empty until resolved.
  std::string function;
  std::string file;
  uint64_t line = 0;
  bool inlined = false;      // into the next frame, whose module and offset it shares
  bool is_quotable = false;  // its file is named by a binary, or is Python. A log could name any other
  Resolution resolution = Resolution::kLogged;
};

// Innermost first. In a Python process the Python frames come first, and then the native ones.
using Stack = std::vector<Frame>;

// A Python frame has a function, a file and a line, and no module.
inline bool is_python(const Frame& frame) { return frame.module.empty() && !frame.file.empty(); }
// The file of the one frame that a thread of a Python process gets if it has none, as in a backward pass.
inline constexpr std::string_view kNoPythonFrames = "<no Python frames>";

// The file of the one frame that stands for a framework's pool whose arrays are not known. Its function is
// the framework.
inline constexpr std::string_view kUnseenPool = "<a pool>";

// The function of the innermost frame of a site in PyTorch's backward pass. Its caller's line follows.
inline constexpr std::string_view kBackwardPass = "<backward pass>";

struct Languages {
  std::optional<std::span<const Frame>> python;  // nothing outside Python; empty for a thread without frames
  std::span<const Frame> native;
};
Languages by_language(const Stack& stack);

// Python takes other paths through its own code once a line is hot. So where there are Python frames, the
// native ones from the interpreter outwards do not tell sites apart.
bool is_interpreter(std::string_view module);
std::span<const Frame> frames_of_site(const Stack& stack);

// Under Python frames, those inside the interpreter's call, and only if they have code of the user's.
std::span<const Frame> telling_native_frames(const Stack& stack);

// Who wrote a frame's code. The later, the more its line tells a reader.
enum class Author : uint8_t {
  generator,  // such as torch.compile or Triton
  library,    // a vendor's runtime, a system header or an installed package
  unknown,    // Python that was run from a string: by `python -c`, or by a library
  user,
};
Author author_of(const Frame& frame);
inline bool is_users(const Frame& frame) { return author_of(frame) == Author::user; }
// The first of the frames that tell the most; in Python if there are Python frames. Null for an empty stack.
const Frame* own_frame(const Stack& stack);

// Whether the call comes from PyTorch's graph trees.
bool is_from_graph_tree(const Stack& stack);

// The runtime's or MPI's function that the user's native code called, such as "cudaMemcpy2D". Empty if the
// stack does not show one.
std::string call_written(const Stack& stack);

// How a site is shown in short: that frame under `label`, and then in Python the library's line, or that the
// thread has no Python frames.
struct SiteLine {
  std::string_view label;
  const Frame& frame;
};
std::vector<SiteLine> lines_of_site(std::string_view label, const Stack& stack);

// "Grid::shift" or "main::{lambda#1}": without types, which would push the place off the screen. Empty if the
// name cannot be told.
std::string function_text(const Frame& frame);
// "/src/grid.cpp:92" or "libgrid.so+0x1a2b". `brief` leaves out the folder.
std::string place_text(const Frame& frame, bool brief = false);

}  // namespace memguard
