// Addresses and ranges, with arithmetic that reports overflow instead of wrapping.
#pragma once

#include <algorithm>
#include <cstdint>

namespace memguard {

using Address = uint64_t;
using Size = uint64_t;
// A vendor's stream, event, context, graph or kernel.
using Handle = uint64_t;
// A vendor's error code; 0 is success. All vendors' status enums are passed as an int.
using Status = int;

inline constexpr Size kKiB = 1024;
inline constexpr Size kMiB = 1024 * kKiB;
inline constexpr Size kGiB = 1024 * kMiB;
inline constexpr Address kLastAddress = UINT64_MAX;
// No system maps the first page, so an address in it is a null pointer, perhaps with an offset.
inline constexpr Address kNullPageEnd = 4096;

// The same in CUDA and in HIP.
inline constexpr Status kInvalidArgument = 1;
inline constexpr Status kNoMemory = 2;
inline constexpr Status kNotInCapture = 900;
inline constexpr Handle kPerThreadStream = 2;  // 0 and 1 are default streams too

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
// For code that serves both vendors: CUDA's device pointers are numbers, where HIP's are pointers.
inline Address address_of(unsigned long long pointer) { return pointer; }
inline void* pointer_to(Address address) { return reinterpret_cast<void*>(address); }

// The bytes from `begin` up to, but without, `end`.
struct Range {
  Address begin = 0;
  Address end = 0;

  // Stops at the last address if `size` is absurd.
  static constexpr Range of(Address begin, Size size) {
    return {begin, size > kLastAddress - begin ? kLastAddress : begin + size};
  }

  constexpr Size size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(Address address) const { return begin <= address && address < end; }
  constexpr bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  constexpr bool intersects(Range other) const { return begin < other.end && other.begin < end; }
  constexpr Range clipped_to(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  constexpr bool operator==(const Range&) const = default;
};

// The bytes between them.
constexpr Size distance(Range a, Range b) {
  return a.intersects(b) ? 0 : a.end <= b.begin ? b.begin - a.end : a.begin - b.end;
}

// A sum of products that remembers whether any step overflowed.
class Checked {
 public:
  constexpr Checked(uint64_t value) : value_(value) {}  // implicit, so that formulas read as written

  friend constexpr Checked operator+(Checked a, Checked b) {
    a.overflowed_ = __builtin_add_overflow(a.value_, b.value_, &a.value_) || a.overflowed_ || b.overflowed_;
    return a;
  }
  friend constexpr Checked operator*(Checked a, Checked b) {
    a.overflowed_ = __builtin_mul_overflow(a.value_, b.value_, &a.value_) || a.overflowed_ || b.overflowed_;
    return a;
  }

  constexpr bool overflowed() const { return overflowed_; }
  // The largest value stands for any that overflowed.
  constexpr uint64_t saturated() const { return overflowed_ ? UINT64_MAX : value_; }

 private:
  uint64_t value_;
  bool overflowed_ = false;
};

}  // namespace memguard
