// One range of addresses, or one physical handle, with its owner and history.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "analysis/address.h"
#include "analysis/stack.h"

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
};
inline constexpr std::array<std::string_view, 11> kKindNames = {
    "reservation", "mapping", "handle",       "plain",  "pitched", "managed",
    "pool",        "pinned",  "registration", "import", "external"};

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
constexpr bool is_memory(Kind kind) { return kind != Kind::reservation && kind != Kind::handle; }
constexpr bool is_host(Kind kind) { return kind == Kind::pinned || kind == Kind::registration; }

inline constexpr int kNoDevice = -1;

// One bit for each device. The host, and devices past the width of the mask, share the last bit.
using DeviceMask = uint64_t;
constexpr DeviceMask mask_of(int device) {
  return DeviceMask{1} << (device >= 0 && device < 63 ? device : 63);
}

// Part of the shared table's format: a change needs a new kTableVersion.
struct Record {
  Address address = 0;  // of a handle: its value
  Size size = 0;
  uint64_t serial = 0;
  uint64_t context = 0;  // the context that takes it along when it ends; 0 for none
  uint64_t handle =
      0;           // of a mapping: its physical handle; of an export or import: a digest of the IPC handle
  Size pitch = 0;  // of a pitched allocation
  Size width = 0;  // of a pitched allocation: the bytes asked for in each row
  DeviceMask readers = 0;  // of a mapping
  DeviceMask writers = 0;
  StackId made = kNoStack;
  StackId ended = kNoStack;
  uint32_t launch_epoch = 0;  // tells whether anything was launched since it was made
  uint32_t references = 0;    // of a handle: releases still allowed; of an import: opens after the first
  int16_t device = kNoDevice;
  Kind kind = Kind::plain;
  State state = State::unused;
  Vendor vendor = Vendor::cuda;
  uint8_t written =
      0;               // may hold data from the start (the index notes later writes); of a handle: was mapped
  uint8_t shared = 0;  // exported or imported
  uint8_t spare = 0;

  Range range() const { return Range::of(address, size); }
  bool live() const { return state == State::live; }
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
  return record.kind != Kind::external || record.device != kNoDevice;
}

}  // namespace memguard
