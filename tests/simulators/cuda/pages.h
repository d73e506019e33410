// The host pages behind the simulation: inaccessible ones for device addresses, and others for their bytes.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "tests/simulators/cuda/entry.h"

namespace memguard::sim {

using Address = CUdeviceptr;

constexpr size_t kGranule = size_t{2} << 20;
constexpr size_t kHostPage = 4096;
constexpr CUdevice kNoDevice = -1;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline std::byte* pointer_to(Address address) { return reinterpret_cast<std::byte*>(address); }

/// A best-fit free list. Ranges do not merge across multiples of `fence`.
class FreeRanges {
 public:
  explicit FreeRanges(size_t fence) : fence_(fence) {}

  std::optional<Address> take(size_t size);
  bool take_at(Address address, size_t size);
  void give(Address address, size_t size);

 private:
  void insert(Address address, size_t size);
  void erase(Address address, size_t size);

  size_t fence_;
  std::map<Address, size_t> by_address_;
  std::set<std::pair<size_t, Address>> by_size_;
};

/// Whole granules of PROT_NONE pages, which go back to the host with this object.
class AddressRange {
 public:
  explicit AddressRange(size_t size, size_t alignment = kGranule, Address hint = 0);
  AddressRange(const AddressRange&) = delete;
  ~AddressRange();

  Address base() const { return base_; }
  size_t size() const { return size_; }

 private:
  bool try_place(Address address, bool from_zone);

  Address base_ = 0;
  size_t size_;
  bool from_zone_ = false;
};

/// Physical memory. Pages that were never written cost nothing.
class Backing {
 public:
  struct File {
    int descriptor;
  };

  /// Counts against the device's memory, unless that is kNoDevice.
  Backing(size_t size, CUdevice device);

  /// Memory that the CPU can use at these addresses too. What the program does to them, such as mprotect,
  /// does not reach bytes().
  explicit Backing(const AddressRange& addresses);

  /// Memory that was shared through this file, which the Backing does not close.
  Backing(size_t size, File file);

  Backing(const Backing&) = delete;
  ~Backing();

  std::byte* bytes() const { return bytes_; }
  size_t size() const { return size_; }

  /// Moves the bytes into a memory file, if they are not in one yet, and gives its descriptor.
  int share();

  static size_t used(CUdevice device);

 private:
  std::byte* bytes_ = nullptr;
  size_t size_;
  CUdevice device_ = kNoDevice;
  int file_ = -1;
};

/// Maps a file, or with -1 fresh pages, over a range. It is a bare system call: a real driver does its work
/// in the kernel, where a preloaded mmap hears nothing of it.
void map_over(Address address, size_t size, int protection, int file = -1);

/// Copies into memory that is all zero, without touching the pages that would stay so.
void copy_written_pages(std::byte* to, const std::byte* from, size_t size);

}  // namespace memguard::sim
