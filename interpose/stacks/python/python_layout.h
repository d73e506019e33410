// The releases of CPython whose frames can be read.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "analysis/core/address.h"

namespace memguard {

// Where one release of CPython keeps things, in bytes. Frames are the interpreter's own, not frame objects.
struct PythonLayout {
  std::string_view release;
  Size thread_frame;                 // in a thread's state
  std::optional<Size> cframe_frame;  // if that leads to a record on the C stack first
  Size previous;                     // in a frame
  Size code;
  Size position;  // the address of its instruction, or an index into its code
  bool position_is_index;
  Size file;  // in a code object; its function's name follows
  Size code_size;
  Size ascii_size;  // the heads of strings
  Size compact_size;
};

inline constexpr std::array<PythonLayout, 6> kPythonLayouts = {{
    {"3.10.", 24, {}, 24, 32, 96, true, 104, 176, 48, 72},
    {"3.11.", 56, 8, 48, 32, 56, false, 112, 184, 48, 72},
    {"3.12.", 56, 0, 8, 0, 56, false, 112, 192, 40, 56},
    {"3.13.", 72, {}, 8, 0, 56, false, 112, 200, 40, 56},
    {"3.14.", 72, {}, 8, 0, 56, false, 112, 208, 40, 56},
    {"3.15.", 72, {}, 8, 0, 56, false, 112, 208, 40, 56},
}};

// For the text of Py_GetVersion(). Null for other releases, and for alphas and betas, whose layouts still
// change.
inline const PythonLayout* python_layout(std::string_view version) {
  version = version.substr(0, version.find(' '));
  if (version.find_first_of("ab") != std::string_view::npos) return nullptr;
  for (const PythonLayout& layout : kPythonLayouts) {
    if (version.starts_with(layout.release)) return &layout;
  }
  return nullptr;
}

}  // namespace memguard
