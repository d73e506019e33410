#include "tests/support/byte_model.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace memguard::test {

std::vector<std::uint8_t> ByteModel::read(const Range& range) {
  std::vector<std::uint8_t> bytes(range.before.size());
  if (range.where == Label::kHost) {
    std::memcpy(bytes.data(), pointer(range.address), bytes.size());
  } else {
    read_device(bytes.data(), range.address, bytes.size());
  }
  return bytes;
}

ByteModel::Range& ByteModel::add(Label where, Address address, std::size_t size) {
  const auto next = std::partition_point(ranges_.begin(), ranges_.end(),
                                         [&](const Range& range) { return range.address < address; });
  return *ranges_.insert(next, {where, address, std::vector<std::uint8_t>(size), {}});
}

void ByteModel::watch(Label where, Address address, std::size_t size) {
  // One sequence for all models: reused memory must not already hold the bytes that a copy should bring.
  static std::uint64_t state = 0x9e3779b97f4a7c15;
  Range& range = add(where, address, size);
  for (std::size_t at = 0; at < size; at += sizeof state) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const std::uint64_t word = (state ^ (state >> 32)) | 0x0101010101010101;  // never a zero byte
    if (size - at >= sizeof word) {
      std::memcpy(&range.before[at], &word, sizeof word);
    } else {
      std::memcpy(&range.before[at], &word, size - at);
    }
  }
  range.expected = range.before;
  if (where == Label::kHost) {
    std::memcpy(pointer(address), range.before.data(), size);
  } else {
    write_device(address, range.before.data(), size);
  }
}

void ByteModel::watch_as_is(Label where, Address address, std::size_t size) {
  Range& range = add(where, address, size);
  range.before = read(range);
  range.expected = range.before;
}

void ByteModel::forget(Address address, std::size_t size) {
  std::erase_if(ranges_, [&](const Range& range) { return range.address - address < size; });
}

// Calls visit(expected bytes, their index among the packed rows, count) for each watched part of each row.
template <typename Visit>
void ByteModel::each_part(const Side& side, const Extent& extent, Visit visit) {
  for (std::size_t row = 0; row < extent.height * extent.depth; ++row) {
    const Address begin = side.row(row % extent.height, row / extent.height);
    const Address end = begin + extent.width;
    auto range = std::partition_point(ranges_.begin(), ranges_.end(), [&](const Range& candidate) {
      return candidate.address + candidate.expected.size() <= begin;
    });
    for (; range != ranges_.end() && range->address < end; ++range) {
      const Address first = std::max(begin, range->address);
      const Address last = std::min(end, range->address + range->expected.size());
      visit(&range->expected[first - range->address], row * extent.width + (first - begin), last - first);
    }
  }
}

void ByteModel::copy(const Side& to, const Side& from, const Extent& extent) {
  std::vector<std::uint8_t> packed(extent.width * extent.height * extent.depth);
  each_part(from, extent, [&](const std::uint8_t* bytes, std::size_t index, std::size_t count) {
    std::memcpy(&packed[index], bytes, count);
  });
  each_part(to, extent, [&](std::uint8_t* bytes, std::size_t index, std::size_t count) {
    std::memcpy(bytes, &packed[index], count);
  });
}

void ByteModel::fill(const Side& to, const Extent& extent, std::uint32_t value, std::size_t element) {
  each_part(to, extent, [&](std::uint8_t* bytes, std::size_t index, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) bytes[i] = value >> ((index + i) % element * 8) & 0xff;
  });
}

const char* ByteModel::look() {
  bool right = true;
  bool untouched = true;
  char first_difference[128] = "";
  // The host comes first: a read of the device waits, and would hide a download that returned too early.
  std::vector<Range*> order;
  for (Range& range : ranges_) order.push_back(&range);
  std::stable_partition(order.begin(), order.end(),
                        [](Range* range) { return range->where == Label::kHost; });
  for (Range* next : order) {
    Range& range = *next;
    std::vector<std::uint8_t> actual = read(range);
    untouched = untouched && actual == range.before;
    if (right && actual != range.expected) {
      right = false;
      const auto [is, should_be] = std::mismatch(actual.begin(), actual.end(), range.expected.begin());
      std::snprintf(first_difference, sizeof first_difference, "byte %td of %zu at %p is %d, not %d",
                    is - actual.begin(), actual.size(), pointer(range.address), *is, *should_be);
    }
    range.expected = actual;
    range.before = std::move(actual);
  }
  if (right) return "right";
  if (untouched) return "untouched";
  std::puts(first_difference);
  return "wrong";
}

}  // namespace memguard::test
