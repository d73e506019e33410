// One vendor-neutral value for every copy and fill. A 1D copy is a 3D copy with one row.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "analysis/core/address.h"
#include "analysis/core/record.h"

namespace memguard {

// What a call says that a pointer is. `scratch` appears only in plans, where the base is an offset into it.
enum class Claim : uint8_t { host, device, unified, array, scratch };
inline constexpr std::array<std::string_view, 5> kClaimNames = {"host", "device", "unified", "array",
                                                                "scratch"};
inline std::string_view name(Claim claim) { return kClaimNames[static_cast<size_t>(claim)]; }

enum class Side : uint8_t { source, destination };
inline constexpr std::array kSides = {Side::source, Side::destination};
inline std::string_view name(Side side) { return side == Side::source ? "source" : "destination"; }
constexpr Side other(Side side) { return side == Side::source ? Side::destination : Side::source; }
constexpr Access access_of(Side side) { return side == Side::source ? Access::read : Access::write; }

// One value for each side.
template <class T>
struct BothSides {
  T source{};
  T destination{};
  constexpr T& operator[](Side side) { return side == Side::source ? source : destination; }
  constexpr const T& operator[](Side side) const { return side == Side::source ? source : destination; }
};

struct Offset {
  Size x = 0;  // bytes
  Size y = 0;
  Size z = 0;
  constexpr bool operator==(const Offset&) const = default;
};

struct Extent {
  Size width = 0;  // bytes
  Size height = 1;
  Size depth = 1;

  constexpr bool empty() const { return width == 0 || height == 0 || depth == 0; }
  constexpr bool linear() const { return height == 1 && depth == 1; }
  constexpr Size rows() const { return (Checked(height) * depth).saturated(); }
  constexpr Size bytes() const { return (Checked(width) * height * depth).saturated(); }
  constexpr bool operator==(const Extent&) const = default;
};

struct Endpoint {
  Address base = 0;  // a pointer, or an array's handle
  Claim claim = Claim::unified;
  Size pitch = 0;
  Size slice_rows = 0;  // rows from one slice to the next
  Offset offset;
  uint64_t context = 0;  // what a peer call names for this side, in the vendor's terms; 0 for none

  constexpr bool addressed() const { return claim < Claim::array; }
  constexpr bool operator==(const Endpoint&) const = default;
};

struct Stream {
  uint64_t handle = 0;
  bool blocking = true;     // the call has no stream argument
  bool per_thread = false;  // the default stream is the thread's own
};

struct Fill {
  uint32_t value = 0;
  uint8_t element = 0;  // bytes in `value`: 1, 2 or 4
};

struct Transfer {
  Endpoint destination;
  Endpoint source;  // unused in a fill
  Extent extent;
  Stream stream;
  Fill fill;

  constexpr bool is_fill() const { return fill.element != 0; }
  constexpr Endpoint& operator[](Side side) { return side == Side::source ? source : destination; }
  constexpr const Endpoint& operator[](Side side) const {
    return side == Side::source ? source : destination;
  }
  // Whether that side is memory with addresses, and so can be judged.
  constexpr bool addresses(Side side) const {
    return (side == Side::destination || !is_fill()) && (*this)[side].addressed();
  }
};

}  // namespace memguard
