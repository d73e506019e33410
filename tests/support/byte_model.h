// A byte-by-byte model of copies and fills, for any vendor. It shadows some ranges of real memory, is told
// what a call should do, and then says what the real memory shows, the neighbouring bytes included.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace memguard::test {

using Address = std::uintptr_t;

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;
constexpr std::size_t kGranule = 2 * kMiB;

struct Extent {
  std::size_t width;
  std::size_t height = 1;
  std::size_t depth = 1;
};

// What a call says that an end is.
enum class Label { kHost, kDevice, kUnified };

// One end of a copy or fill.
struct Side {
  Label label;
  Address base;
  std::size_t pitch = 0;
  std::size_t slice_rows = 0;
  std::size_t x = 0, y = 0, z = 0;

  Side offset(std::size_t new_x, std::size_t new_y, std::size_t new_z = 0) const {
    return {label, base, pitch, slice_rows, new_x, new_y, new_z};
  }
  Side labelled(Label other) const { return {other, base, pitch, slice_rows, x, y, z}; }
  Address row(std::size_t row_index, std::size_t slice) const {
    return base + ((z + slice) * slice_rows + y + row_index) * pitch + x;
  }
};

inline Side on_device(Address base, std::size_t pitch = 0, std::size_t slice_rows = 0) {
  return {Label::kDevice, base, pitch, slice_rows};
}
inline Side on_host(Address base, std::size_t pitch = 0, std::size_t slice_rows = 0) {
  return {Label::kHost, base, pitch, slice_rows};
}
inline void* pointer(Address address) { return reinterpret_cast<void*>(address); }
inline Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }

struct Copy {
  Side to, from;
  Extent extent;
};

// Plain copies that have finished when they return. A vendor's support library defines them.
void read_device(void* to, Address from, std::size_t size);
void write_device(Address to, const void* from, std::size_t size);

class ByteModel {
 public:
  // Fills a range with bytes that no other range has, and shadows it. Ranges must not intersect.
  void watch(Label where, Address address, std::size_t size);
  // Shadows a range without writing to it.
  void watch_as_is(Label where, Address address, std::size_t size);
  // Forgets the ranges that start inside this one.
  void forget(Address address, std::size_t size);

  // Expects a copy, as by memmove. Bytes that are not watched are left out.
  void copy(const Side& to, const Side& from, const Extent& extent);
  // Expects a fill with the low `element` bytes of `value`. The width is in bytes.
  void fill(const Side& to, const Extent& extent, std::uint32_t value, std::size_t element = 1);

  // "right" if memory is as expected, "untouched" if it is as it was at the last look, or else "wrong".
  // What it finds is the starting point of the next expectation.
  const char* look();

 private:
  struct Range {
    Label where;
    Address address;
    std::vector<std::uint8_t> before, expected;
  };
  static std::vector<std::uint8_t> read(const Range& range);
  Range& add(Label where, Address address, std::size_t size);
  template <typename Visit>
  void each_part(const Side& side, const Extent& extent, Visit visit);

  std::vector<Range> ranges_;  // by address
};

}  // namespace memguard::test
