// Random copies and fills over random mappings, checked against the byte model. It serves any vendor:
// link `random_copies`, and define vendor(), read_device() and write_device().
//
//   deliverable   every named byte is mapped, and the ends do not overlap. Safe without memguard.
//   holes         a named byte is not mapped: the call must fail and change nothing.
//   overlaps      both ends lie close together in one range: the result must be that of memmove.
//
// RANDOM_SEED and RANDOM_COPIES choose the sequence and its length; the last two cases run a fifth as many.
#pragma once

#include "tests/support/byte_model.h"

namespace memguard::test {

enum class Manner { kBlocking, kQueued, kCaptured };

struct Request {
  Copy copy;  // for a fill, `from` means nothing and `to` has no offsets
  Manner manner;
  bool three_d;
  std::size_t fill_element;  // 1, 2 or 4 bytes; 0 for a copy
  std::uint32_t fill_value;
};

class Vendor {
 public:
  virtual ~Vendor() = default;

  virtual Address reserve(std::size_t granules) = 0;
  // Maps one granule for reading and writing.
  virtual void map(Address address) = 0;
  virtual void unmap(Address address) = 0;
  virtual Address allocate(std::size_t size) = 0;
  virtual Address allocate_pinned(std::size_t size) = 0;
  // Whether a 2D fill can have elements of 2 and 4 bytes.
  virtual bool fills_rows_with_words() const { return true; }
  // Makes the call, waits for its work, and gives the call's own result.
  virtual int perform(const Request& request) = 0;
};

Vendor& vendor();

}  // namespace memguard::test
