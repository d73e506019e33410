// The patterned bytes on each side of a device allocation, and what a change to them shows.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "analysis/core/record.h"
#include "analysis/order/stream_state.h"

namespace memguard {

inline constexpr Size kZone = 512;
// The zone before an allocation, and then the one after it.
using ZoneBytes = std::array<uint8_t, 2 * kZone>;

// The bytes to allocate in front, so that the program's address is aligned as it would have been.
constexpr Size front_padding(Kind kind, Size size) {
  return kind == Kind::plain && size > kMiB ? 2 * kMiB : kZone;
}

// Neighbours in time differ, so that a kernel that copies one's zone to another's is seen. As a number of any
// floating type it is finite, since some correct kernels read a little too far and multiply by zero.
constexpr uint8_t zone_pattern(uint64_t serial) { return static_cast<uint8_t>(0x81 + serial * 7 % 61); }

// Pinned memory, into which the GPU writes what it has found.
struct alignas(64) ZoneAnswer {
  enum State : uint32_t { kPending, kWhole, kSeeBytes };
  ZoneBytes bytes;
  std::atomic<uint32_t> state;
};

// The layout is also that of the kernel's parameters.
struct ZoneQuestion {
  Address before = 0;
  Address after = 0;
  Address answer = 0;
  uint64_t pattern = 0;
};

struct Overrun {
  enum class Found : uint8_t { after_launch, at_free, at_end };

  Record allocation;
  Found found = Found::after_launch;
  Issuer issuer;  // with the kernel, if only one can have done it
  StreamName stream;
  // From the first byte that changed to the last.
  Range before;
  Range after;
};

// Sets the two ranges. False if nothing has changed.
bool find_changes(Overrun& overrun, const ZoneBytes& old, const ZoneBytes& now);
// The kernel that is given a pointer into `range`, if there is just one.
const Kernel* only_user(std::span<const KernelNode> nodes, Range range);

}  // namespace memguard
