// What queued work does to memory, and when two such things must not run side by side.
#pragma once

#include <optional>

#include "analysis/core/geometry.h"
#include "analysis/core/verdict.h"
#include "analysis/memory/stamps.h"

namespace memguard {

// Every command, whatever its kind, becomes a list of these.
struct MemoryAccess {
  enum class How : uint8_t {
    read,
    write,
    pointer,  // a kernel may read or write any part of the block
    const_pointer,
    hint,  // a kernel may have been given this address: a ground for silence, but never for a finding
    end,   // an unmap or a free
  };
  enum : uint8_t {
    kInBlock = Stamp::kBlock,
    kInTensor = Stamp::kTensor,
    kOnHost = Stamp::kHost,
    kManaged = Stamp::kManaged,
    kFirstUse = 1 << 4,  // of a new block, and so an output, though its extent is not known
    kAwaited = 1 << 5,   // the source of a download whose call waits for the bytes
    kOverAtReturn = 1 << 6,
  };

  // From the first to the last. Of a pointer or a hint: its block or allocation, or none if that is not live.
  Range bytes;
  Address address = 0;  // the one that the call gave
  uint32_t rows = 0;    // their number in the list or the stream that has the access; 0 for linear bytes
  uint16_t slot = 0;    // among its kernel's
  How how = How::read;
  uint8_t traits = 0;

  bool has(uint8_t any_trait) const { return (traits & any_trait) != 0; }
  bool is_known() const { return how <= How::write; }
  bool may_write() const { return how != How::read && how != How::const_pointer; }
};
static_assert(sizeof(MemoryAccess) == 32);

// An access, with what the rules need to know of its command.
struct Contender {
  MemoryAccess access;
  std::optional<Rows> rows;
  const void* kernel = nullptr;
  bool opaque = false;  // a kernel that may wait for other work, or signal to it

  bool touches(Range range) const {
    return access.bytes.intersects(range) && (!rows || rows->touches(range));
  }
};

// A copy this small is how programs signal to a running kernel, and how the GPU signals to a CPU that polls.
inline constexpr Size kFlagSize = 8;

// What is wrong if `later` is not ordered after `earlier`. If it is `reused`, the earlier one's block has
// ended, and the later one's was made since.
std::optional<Cause> conflict(const Contender& earlier, const Contender& later, bool reused);
// Whether they use the same bytes, or the same pointer where their bytes are not known.
bool may_meet(const Contender& a, const Contender& b);
// The rule for such a cause.
Rule rule_of(Cause cause);

}  // namespace memguard
