// Reads from .eh_frame how to step from an x86-64 frame to its caller.
#pragma once

#include <cstdint>

#include "analysis/address.h"

namespace memguard {

// Compilers need only these few forms, and they fit in one word of a cache.
struct FrameRule {
  enum Form : uint8_t {
    from_sp,    // the caller's stack pointer is rsp + offset, and the return address lies just below it
    from_bp,    // the same from rbp
    outermost,  // or code without unwind information
    unusual,    // needs a full unwinder: a signal frame, a realigned stack
  };
  Form form = outermost;
  uint8_t saved_bp = 0;  // words below the caller's stack pointer; 0 if rbp is unchanged
  uint16_t offset = 0;   // words
};

FrameRule frame_rule_at(Address return_address);

}  // namespace memguard
