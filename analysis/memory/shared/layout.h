// The bytes of a shared table: a header, then blocks that are only ever appended.
// There is no lock and no pointer in it. A checksum on each slot shows a reader what is torn or damaged.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "analysis/core/record.h"

namespace memguard::layout {

inline constexpr std::array<char, 8> kMagic = {'m', 'e', 'm', 'g', 'u', 'a', 'r', 'd'};
inline constexpr uint32_t kTableVersion = 3;
// Version 2 has pools' blocks among its slots. Version 1 lacks them, Python code, numbers and the list of
// exports.
inline constexpr uint32_t kOldestTableVersion = 1;
// A segment's name is this, the pid, a dot and the run id.
inline constexpr std::string_view kNamePrefix = "memguard.";
inline constexpr const char* kFolder = "/dev/shm";
// F_OFD_GETLK and F_OFD_SETLK, which glibc 2.17 does not name. A kernel without them shows every owner as
// alive.
inline constexpr int kGetOwnerLock = 36;
inline constexpr int kSetOwnerLock = 37;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  int32_t pid;
  uint64_t run;
  uint64_t started;  // microseconds since 1970
  int32_t rank;      // -1 for none
  uint32_t exited;
  uint32_t partial;  // shared memory ran out, so later blocks are private
  uint32_t exports;  // where the Exports lie, in words from the start; 0 until there is one
  std::array<char, 72> host;
  std::array<char, 376> program;
  uint64_t used;        // bytes, this header included
  uint64_t generation;  // grows with every change to a record
};
static_assert(sizeof(Header) == 512);

enum class BlockType : uint32_t {
  padding = 1,
  slots,
  stack,
  module,
  python_code,
  exports,
  number,
  pool_blocks
};

// Followed by `size` bytes, a multiple of 8.
struct Block {
  BlockType type;
  uint32_t size;
};

// A `slots` block is an array of these.
struct Slot {
  Record record;
  uint64_t checksum;
};

// A `pool_blocks` block is an array of these. They change too often for a checksum, so a reader believes only
// those that lie in a live pool.
struct PoolBlock {
  Address address;
  Size size;
  Handle stream;
  uint64_t serial;
  StackId made;
  StackId ended;
  int16_t device;
  uint16_t slack;
  Vendor vendor;
  State state;
  uint8_t traits;
  uint8_t unused;

  Record record() const {
    return {.address = address,
            .size = size,
            .serial = serial,
            .handle = stream,
            .width = slack,
            .made = made,
            .ended = state == State::live ? kNoStack : ended,
            .device = device,
            .kind = Kind::block,
            .state = state,
            .vendor = vendor,
            .traits = traits};
  }
};
static_assert(sizeof(PoolBlock) == 48);

// A `stack` block: this, then `depth` frames.
struct StackHead {
  StackId id;
  uint32_t depth;
};
struct StackFrame {
  uint64_t offset;  // in Python code, the line
  uint64_t source;  // 0 for none
};

// A `module` block: this, then the path, then the build id in hex. A `python_code` block: this, then the
// file, then the function.
struct SourceHead {
  uint32_t id;
  uint16_t path_size;
  uint16_t name_size;
};

inline Frame frame_in(BlockType source, const std::string& path, const std::string& name, uint64_t offset) {
  if (source == BlockType::module) return {path, name, offset};
  return {.function = name, .file = path, .line = offset};
}

// An `exports` block: a ring of the latest ranges that were given an IPC handle, so that an importer need not
// read the whole table again.
struct Exports {
  struct Entry {
    uint64_t digest;
    uint64_t slot_offset;
  };
  uint64_t count;  // so far; it grows after its entry is written
  std::array<Entry, 1024> latest;
};

// A `number` block. Those of one name add up, so that each thread can count by itself.
struct Number {
  std::array<char, 56> name;
  uint64_t value;
};
// The starts of their names.
inline constexpr std::string_view kCallsNumber = "calls ";  // and "copy", "fill", "allocation" or "free"
inline constexpr std::string_view kFindingsNumber = "findings ";  // and the action, a space and the rule
inline constexpr std::string_view kDeviceNumber = "device ";  // and its UUID in hex; the value is its ordinal
inline constexpr std::string_view kShortagesNumber = "shortages";

// Zero for a slot that was never used.
inline uint64_t checksum(const Record& record) {
  std::array<uint64_t, sizeof(Record) / 8> words;
  std::memcpy(words.data(), &record, sizeof record);
  uint64_t sum = 0;
  uint64_t factor = 0x9e3779b97f4a7c15;
#pragma GCC unroll 12
  for (const uint64_t word : words) sum += (word ^ word >> 32) * (factor += 0x632be59bd9b4e01a);
  return sum;
}

}  // namespace memguard::layout
