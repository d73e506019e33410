// What queued work does to memory, and when two such things must not run side by side.
#pragma once

#include <memory>
#include <optional>

#include "analysis/core/geometry.h"
#include "analysis/core/verdict.h"

namespace memguard {

// A use in the small form in which it is kept while its work is pending.
struct Touch {
  // Those that write are odd.
  enum class How : uint8_t {
    read,
    write,
    pointer,  // a kernel was given this address
    output,   // the same, in a place where that kernel is known to get what it writes
    end,      // an unmap or a free
  };

  Range bytes;  // from the first to the last; of a pointer, the one that it names
  Range owner;  // the block that holds the first byte, or else the allocation or mapping
  How how = How::read;
  bool whole = false;                // it writes all of its owner
  bool tensor = false;               // the owner is a block of PyTorch or CuPy
  bool awaited = false;              // it is the source of a download whose call waits for the bytes
  bool host = false;                 // the owner is pinned or registered
  uint16_t slot = 0;                 // of a pointer, among its kernel's
  uint32_t cell = 0;                 // touches with different cells never conflict
  uint64_t block = 0;                // the serial of the owner, if it is a block
  std::shared_ptr<const Rows> rows;  // unless the bytes are linear

  bool exact() const { return how <= How::write; }
  bool writes() const { return (static_cast<unsigned>(how) & 1) != 0; }
  // A kernel may write any host memory that it is given.
  bool may_write() const { return writes() || (host && !exact()); }
  bool repeats(const Touch& other) const {
    return bytes == other.bytes && how == other.how && block == other.block && cell == other.cell && !rows &&
           !other.rows;
  }
  // False if it can conflict only with work that writes.
  bool minds_readers() const { return writes() || how == How::end || awaited; }
};

// A write this small is how programs signal to a running kernel, and how the GPU signals to a CPU that polls.
inline constexpr Size kFlagSize = 8;

// What is wrong if `later` is not ordered after `earlier`.
std::optional<Cause> conflict(const Touch& earlier, const Touch& later);
// The rule for such a cause.
Rule rule_of(Cause cause);

}  // namespace memguard
