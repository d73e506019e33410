// One range of addresses, or one physical handle, with its owner and history.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "analysis/core/address.h"
#include "analysis/core/stack.h"

namespace memguard {

enum class Kind : uint8_t {
  reservation,
  mapping,
  handle,
  plain,
  pitched,
  managed,
  pool,
  pinned,
  registration,
  import,
  external,  // learned from the driver: a module global, graph-owned memory, or made by a call that was not
             // seen
  block,     // a part of an allocation, handed out by the program's own allocator
  heap,      // a block of malloc or new, which is in no table
};
inline constexpr std::array<std::string_view, 13> kKindNames = {
    "reservation", "mapping",      "handle", "plain",    "pitched", "managed", "pool",
    "pinned",      "registration", "import", "external", "block",   "heap"};

enum class State : uint8_t {
  unused,  // an empty slot
  live,
  freed,
  unmapped,
  reset,     // its context ended
  replaced,  // its addresses were handed out again before its end was seen
};
inline constexpr std::array<std::string_view, 6> kStateNames = {"unused",   "live",  "freed",
                                                                "unmapped", "reset", "replaced"};

enum class Vendor : uint8_t { cuda, hip };
enum class Access : uint8_t { none, read, write };  // each includes the one before
inline constexpr std::array<std::string_view, 3> kAccessNames = {"none", "read", "read-write"};

inline std::string_view name(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }
inline std::string_view name(State state) { return kStateNames[static_cast<size_t>(state)]; }
inline std::string_view name(Access access) { return kAccessNames[static_cast<size_t>(access)]; }

// Made by one call, as one block that no copy may leave.
constexpr bool is_allocation(Kind kind) {
  return (kind >= Kind::plain && kind <= Kind::pinned) || kind == Kind::import;
}
// A block's bytes count as its pool's.
constexpr bool is_memory(Kind kind) {
  return kind != Kind::reservation && kind != Kind::handle && kind != Kind::block && kind != Kind::heap;
}
constexpr bool is_host(Kind kind) { return kind == Kind::pinned || kind == Kind::registration; }

inline constexpr int kNoDevice = -1;

// One bit for each device. The host, and devices past the width of the mask, share the last bit.
using DeviceMask = uint64_t;
constexpr DeviceMask mask_of(int device) {
  return DeviceMask{1} << (device >= 0 && device < 63 ? device : 63);
}

namespace trait {
inline constexpr uint8_t kPool = 1;  // has had blocks
// Of a block: a framework's array, as opposed to a part of any arena.
inline constexpr uint8_t kTensor = 1 << 1;
// Of a block: a graph uses the bytes, whatever the allocator says by then.
inline constexpr uint8_t kReplayed = 1 << 2;
inline constexpr uint8_t kDisputed = 1 << 3;  // stands for blocks that overlap
// Tables of older releases use the next bit.
inline constexpr uint8_t kUnjudged = kReplayed | kDisputed;
}  // namespace trait

// Part of the shared table's format: a change needs a new kTableVersion.
struct Record {
  Address address = 0;  // of a handle: its value
  Size size = 0;
  uint64_t serial = 0;
  uint64_t context = 0;  // the context that takes it along when it ends; 0 for none
  // Of a mapping: its physical handle. Of an export or import: a digest of the IPC handle. Of a block: its
  // stream.
  uint64_t handle = 0;
  Size pitch = 0;  // of a pitched allocation
  // Of a pitched allocation: the bytes asked for in each row. Of a block: bytes after it that may be its own
  // too.
  Size width = 0;
  DeviceMask readers = 0;  // of a mapping
  DeviceMask writers = 0;
  StackId made = kNoStack;
  StackId ended = kNoStack;
  uint32_t launch_epoch = 0;  // tells whether anything was launched since it was made
  // Of a handle: releases still allowed. Of an import: opens after the first.
  uint32_t references = 0;
  int16_t device = kNoDevice;
  Kind kind = Kind::plain;
  State state = State::unused;
  Vendor vendor = Vendor::cuda;
  uint8_t written =
      0;               // may hold data from the start (the index notes later writes); of a handle: was mapped
  uint8_t shared = 0;  // exported or imported
  uint8_t traits = 0;

  Range range() const { return Range::of(address, size); }
  bool live() const { return state == State::live; }
  bool has(uint8_t any_trait) const { return (traits & any_trait) != 0; }
  Handle stream() const { return handle; }
  bool padded() const { return kind == Kind::pitched && pitch > width && size > pitch; }
  Access access(DeviceMask devices = ~DeviceMask{0}) const {
    if (kind != Kind::mapping || (writers & devices) != 0) return Access::write;
    return (readers & devices) != 0 ? Access::read : Access::none;
  }
};
static_assert(sizeof(Record) == 96);

inline std::optional<Record> copy_of(const Record* record) {
  return record != nullptr ? std::optional(*record) : std::nullopt;
}

// Whether the CPU is kept out of it.
inline bool is_device_memory(const Record& record) {
  if (is_host(record.kind) || record.kind == Kind::managed || record.kind == Kind::handle) return false;
  // Pools, mappings and what is imported or learned can be located on the host, and then have no device.
  return record.device != kNoDevice || record.kind == Kind::reservation || record.kind == Kind::plain ||
         record.kind == Kind::pitched;
}

}  // namespace memguard
