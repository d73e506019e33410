// Which bytes a transfer names. Every answer takes constant time, however many rows there are.
#pragma once

#include <optional>

#include "analysis/core/transfer.h"

namespace memguard {

// The first byte named and the end of the last row, either of which may have overflowed.
struct Bounds {
  Checked first;
  Checked end;
};
constexpr Bounds bounds_of(const Endpoint& endpoint, const Extent& extent) {
  const Checked first =
      (Checked(endpoint.offset.z) * endpoint.slice_rows + endpoint.offset.y) * endpoint.pitch +
      endpoint.offset.x + endpoint.base;
  return {first,
          first + (Checked(extent.depth - 1) * endpoint.slice_rows + (extent.height - 1)) * endpoint.pitch +
              extent.width};
}

// A single row needs no pitch, and a single slice no height.
constexpr bool row_exceeds_pitch(const Endpoint& endpoint, const Extent& extent) {
  return (endpoint.pitch != 0 || !extent.linear()) &&
         (Checked(endpoint.offset.x) + extent.width).saturated() > endpoint.pitch;
}
constexpr bool rows_exceed_slice(const Endpoint& endpoint, const Extent& extent) {
  return (endpoint.slice_rows != 0 || extent.depth > 1) &&
         (Checked(endpoint.offset.y) + extent.height).saturated() > endpoint.slice_rows;
}
// Whether the rows follow each other without touching, which Rows needs.
constexpr bool is_ordered(const Endpoint& endpoint, const Extent& extent) {
  return (extent.linear() || !row_exceeds_pitch(endpoint, extent)) &&
         (extent.depth == 1 || !rows_exceed_slice(endpoint, extent));
}

// The rows of one side, numbered through all slices. The extent is not empty, is ordered, and does not
// overflow.
class Rows {
 public:
  Rows(const Endpoint& endpoint, const Extent& extent);
  Rows(const Transfer& transfer, Side side) : Rows(transfer[side], transfer.extent) {}

  Range span() const { return span_; }
  Address start_of(Size row) const {
    return span_.begin + row / extent_.height * slice_pitch_ + row % extent_.height * pitch_;
  }
  // How many rows end at or before `limit`.
  Size count_before(Address limit) const;
  // The first named byte at or after `address`; the span's end if there is none.
  Address next_byte(Address address) const;
  Address end_of_row_at(Address named_byte) const {
    return start_of(count_before(named_byte)) + extent_.width;
  }
  bool touches(Range range) const { return next_byte(range.begin) < std::min(range.end, span_.end); }
  // Whether any byte is named by both.
  bool intersects(const Rows& other) const;
  bool operator==(const Rows&) const = default;

 private:
  bool slices_intersect(Size slice, const Rows& other, Size other_slice) const;
  bool intersects_shifted(const Rows& other) const;

  Range span_;
  Extent extent_;
  Size pitch_;
  Size slice_pitch_;
};

// Rows for that side, if it has addresses that make sense.
std::optional<Rows> rows_of(const Transfer& transfer, Side side);

// A box within `transfer`, as a transfer of its own whose pointers are its first bytes.
Transfer part_of(const Transfer& transfer, Offset offset, Extent extent);
// The same bytes in the same order, with no offsets and as few dimensions as both sides allow.
Transfer simplified(const Transfer& transfer);

}  // namespace memguard
