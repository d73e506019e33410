#include "analysis/core/geometry.h"

#include <utility>

namespace memguard {
namespace {

using Wide = __int128;

Wide floor_divide(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

// The sum of floor((step * i + start) / modulus) for i below count, by Euclid's algorithm. It may wrap:
// callers only subtract two such sums whose difference is small.
unsigned __int128 floor_sum(Wide count, Wide modulus, Wide step, Wide start) {
  unsigned __int128 sum = 0;
  while (true) {
    const Wide whole = floor_divide(start, modulus);
    sum += static_cast<unsigned __int128>(count) * (count - 1) / 2 * (step / modulus);
    sum += static_cast<unsigned __int128>(count) * whole;
    step %= modulus;
    start -= whole * modulus;
    const Wide top = step * count + start;
    if (top < modulus) return sum;
    count = top / modulus;
    start = top % modulus;
    std::swap(modulus, step);
  }
}

}  // namespace

// A pitch that the extent does not use is set to the dense one, so that equal bytes make equal Rows.
Rows::Rows(const Endpoint& endpoint, const Extent& extent)
    : span_{bounds_of(endpoint, extent).first.saturated(), bounds_of(endpoint, extent).end.saturated()},
      extent_(extent),
      pitch_(extent.height == 1 ? extent.width : endpoint.pitch),
      slice_pitch_(extent.depth == 1 ? span_.size() : endpoint.pitch * endpoint.slice_rows) {}

Size Rows::count_before(Address limit) const {
  if (limit >= span_.end) return extent_.rows();
  if (limit < span_.begin + extent_.width) return 0;
  const Size room = limit - span_.begin - extent_.width;  // rows that start up to here end in time
  return room / slice_pitch_ * extent_.height + std::min(room % slice_pitch_ / pitch_ + 1, extent_.height);
}

Address Rows::next_byte(Address address) const {
  if (address <= span_.begin) return span_.begin;
  if (address >= span_.end) return span_.end;
  const Size offset = address - span_.begin;
  const Size in_slice = extent_.depth == 1 ? offset : offset % slice_pitch_;
  const Size row = in_slice / pitch_;
  const Size in_row = in_slice % pitch_;
  if (row < extent_.height && in_row < extent_.width) return address;
  return row + 1 < extent_.height ? address - in_row + pitch_ : address - in_slice + slice_pitch_;
}

// With equal pitches, the distance between the two must be a whole number of slices and rows, give or take a
// row's width.
bool Rows::intersects_shifted(const Rows& other) const {
  const Size distance = std::max(span_.begin, other.span_.begin) - std::min(span_.begin, other.span_.begin);
  for (Size slices = distance / slice_pitch_; slices <= distance / slice_pitch_ + 1 && slices < extent_.depth;
       ++slices) {
    const Wide left = Wide{distance} - Wide{slices} * slice_pitch_;
    const Wide rest = left < 0 ? -left : left;
    const Wide rows = rest / pitch_;
    if (rows < extent_.height && rest % pitch_ < extent_.width) return true;
    if (rows + 1 < extent_.height && pitch_ - rest % pitch_ < extent_.width) return true;
  }
  return false;
}

bool Rows::slices_intersect(Size slice, const Rows& other, Size other_slice) const {
  const Wide mine = start_of(slice * extent_.height);
  const Wide theirs = other.start_of(other_slice * other.extent_.height);
  const Wide their_end = theirs + Wide{other.extent_.height - 1} * other.pitch_ + other.extent_.width;
  // Within their slice their rows are periodic, so count how many of them each of my rows there would meet.
  const Wide first = std::max<Wide>(0, floor_divide(theirs - mine - extent_.width, pitch_) + 1);
  const Wide last = std::min<Wide>(extent_.height - 1, floor_divide(their_end - 1 - mine, pitch_));
  if (first > last) return false;
  const Wide start = mine + first * pitch_ - theirs;
  return floor_sum(last - first + 1, other.pitch_, pitch_, start + extent_.width - 1) !=
         floor_sum(last - first + 1, other.pitch_, pitch_, start - other.extent_.width);
}

// Sides with different pitches cost one step for each pair of slices that share addresses.
bool Rows::intersects(const Rows& other) const {
  if (!span_.intersects(other.span_)) return false;
  if (extent_ == other.extent_ && pitch_ == other.pitch_ && slice_pitch_ == other.slice_pitch_)
    return intersects_shifted(other);
  Size mine = count_before(other.span_.begin) / extent_.height;
  Size theirs = other.count_before(span_.begin) / other.extent_.height;
  while (mine < extent_.depth && theirs < other.extent_.depth) {
    if (slices_intersect(mine, other, theirs)) return true;
    const Address my_end = start_of((mine + 1) * extent_.height - 1) + extent_.width;
    const Address their_end = other.start_of((theirs + 1) * other.extent_.height - 1) + other.extent_.width;
    ++(my_end <= their_end ? mine : theirs);
  }
  return false;
}

std::optional<Rows> rows_of(const Transfer& transfer, Side side) {
  if (transfer.extent.empty() || !transfer.addresses(side) || !is_ordered(transfer[side], transfer.extent) ||
      bounds_of(transfer[side], transfer.extent).end.overflowed()) {
    return std::nullopt;
  }
  return Rows(transfer, side);
}

Transfer part_of(const Transfer& transfer, Offset offset, Extent extent) {
  Transfer part = transfer;
  part.extent = extent;
  for (const Side side : kSides) {
    Endpoint& endpoint = part[side];
    if (side == Side::source && part.is_fill()) continue;
    endpoint.offset = {endpoint.offset.x + offset.x, endpoint.offset.y + offset.y,
                       endpoint.offset.z + offset.z};
    if (endpoint.claim == Claim::array) continue;
    endpoint.base = bounds_of(endpoint, extent).first.saturated();
    endpoint.offset = {};
    if (extent.linear()) endpoint.pitch = extent.width;
    if (extent.depth == 1) endpoint.slice_rows = extent.height;
  }
  return part;
}

Transfer simplified(const Transfer& transfer) {
  Transfer simple = part_of(transfer, {}, transfer.extent);
  if (simple.source.claim == Claim::array || simple.destination.claim == Claim::array) return simple;
  Extent& extent = simple.extent;
  const auto both = [&](auto holds) {
    return holds(simple.destination) && (simple.is_fill() || holds(simple.source));
  };
  if (extent.depth > 1 && extent.height > 1 &&
      both([&](const Endpoint& end) { return end.slice_rows == extent.height; })) {
    extent = {extent.width, extent.rows(), 1};
  }
  if (extent.depth > 1 && extent.height == 1) {
    for (const Side side : kSides) simple[side].pitch *= simple[side].slice_rows;
    extent = {extent.width, extent.depth, 1};
  }
  if (extent.depth == 1 && both([&](const Endpoint& end) { return end.pitch == extent.width; }))
    extent = {extent.bytes()};
  return part_of(simple, {}, extent);
}

}  // namespace memguard
