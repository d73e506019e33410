// Reads from .eh_frame how to step from an x86-64 frame to its caller.
#pragma once

#include <cstdint>

#include "analysis/core/address.h"

namespace memguard {

// Compilers need only these few forms, and they fit in one word of a cache.
struct FrameRule {
  enum Form : uint32_t {
    last,          // the outermost frame, or one whose rule has no form here
    unknown_code,  // there is no unwind information
    from_sp,       // the caller's stack pointer is rsp + offset, and the return address lies just below it
    from_bp,       // the same from rbp
    realigned,     // the caller's stack pointer is kept at rbp - offset, and its rbp at rbp
    signal,        // the kernel has saved the registers at rsp
  };
  static constexpr unsigned kBits = 30;
  static constexpr int64_t kMostSavedBp = (1 << 5) - 1;
  static constexpr int64_t kMostOffset = (1 << 22) - 1;

  Form form : 3 = last;
  uint32_t saved_bp : 5 = 0;  // words below the caller's stack pointer; 0 if rbp is unchanged
  uint32_t offset : 22 = 0;   // words
  uint32_t unused : 2 = 0;
};

FrameRule frame_rule_at(Address return_address);

}  // namespace memguard
