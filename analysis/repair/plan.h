// Turns a transfer into steps that a runtime accepts and that move exactly its bytes. No driver is called.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "analysis/core/verdict.h"
#include "analysis/memory/table.h"

namespace memguard {

// Carried out in order. An end that claims `scratch` has an offset into the plan's scratch memory as its
// base.
struct Step {
  Transfer transfer;
  bool strided = false;  // for the strided-copy kernel, which minds no holes
  unsigned chunk = 0;    // in a plan with scratch memory: which filling of it this step belongs to

  std::string_view name() const;
};

enum class Staging : uint8_t {
  none,
  through_device,  // by way of device memory: for overlap, or for a side that the kernel cannot reach
  through_host,    // by way of pinned memory, whose two halves take chunks in turn: between devices
};

struct Plan {
  std::vector<Step> steps;
  Staging staging = Staging::none;
  Size scratch_bytes = 0;
};

inline constexpr Size kDeviceScratchBytes = 32 * kMiB;
inline constexpr Size kHostScratchBytes = 8 * kMiB;

struct Method {
  SpanRule span_rule = SpanRule::mapped_from_base;
  bool through_host = false;
  BothSides<bool> kernel;  // the sides that the kernel may touch
  Size device_scratch = kDeviceScratchBytes;
  Size host_scratch = kHostScratchBytes;
};

// Every named byte must be there. If the sides overlap, the result is that of memmove.
// Without scratch memory or the kernel, the cost follows the number of ranges touched.
Plan plan(const Table::View& table, const Transfer& transfer, const Method& method);

}  // namespace memguard
