// HIP's types as ROCm 5, 6 and 7 lay them out, so that memguard builds with no ROCm installed. Symbol
// versions do not tell the layouts apart: the runtime's version does. tests/frontends/hip/abi_test.cpp checks
// this file.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/frontends/common/batch_abi.h"

namespace memguard::hip {

using namespace batch_abi;

enum Error : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kDeinitialized = 4,
  kInvalidPitch = 12,
  kInvalidDevicePointer = 17,
  kInvalidDevice = 101,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kLaunchTimeOut = 702,
  kNotRegistered = 713,
  kAssert = 710,
  kLaunchFailure = 719,
  kNotSupported = 801,
};

enum CopyKind : int {
  kHostToHost = 0,
  kHostToDevice = 1,
  kDeviceToHost = 2,
  kDeviceToDevice = 3,
  kInferred = 4,
  kDeviceToDeviceByEngine = 1024,
};

// What hipRuntimeGetVersion gives. Before ROCm 4.2 that was a build number, which reads as release 0.0.
struct Version {
  int number;

  static constexpr Version of(int major, int minor) { return {major * 10'000'000 + minor * 100'000}; }
  constexpr int major() const { return number / 10'000'000; }
  constexpr int minor() const { return number / 100'000 % 100; }
  constexpr bool at_least(int major, int minor = 0) const { return number >= of(major, minor).number; }
};

// The values of hipMemoryType, which ROCm 6 renumbered.
struct MemoryTypes {
  int host, device, array, unified, managed, unregistered;

  static constexpr int kAbsent = -1;
  static constexpr MemoryTypes of(Version version) {
    return version.at_least(6) ? MemoryTypes{1, 2, 10, 11, 3, 0} : MemoryTypes{0, 1, 2, 3, 4, kAbsent};
  }
};

using StreamHandle = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Array = struct OpaqueArray*;
using Graph = struct OpaqueGraph*;
using GraphExec = struct OpaqueGraphExec*;
using MemoryHandle = struct OpaqueHandle*;  // physical memory, from hipMemCreate

constexpr std::uintptr_t kLegacyStream = 1;
constexpr std::uintptr_t kPerThreadStream = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventWithoutTiming = 2;
constexpr unsigned kHostPortable = 1;
constexpr int kCaptureActive = 1;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kAttributeRangeStart = 11;

struct Dim3 {
  std::uint32_t x, y, z;
};

struct Position {
  std::size_t x, y, z;
};

struct PitchedPointer {
  void* pointer;
  std::size_t pitch, width, height;
};

// hip_Memcpy2D
struct Copy2D {
  struct End {
    std::size_t x, y;
    int memory_type;
    void* host;
    void* device;
    Array array;
    std::size_t pitch;
  };
  End source, destination;
  std::size_t width, height;
};

// HIP_MEMCPY3D
template <class Count>
struct DriverCopy3DOf {
  struct End {
    Count x, y, z, level;
    int memory_type;
    void* host;
    void* device;
    Array array;
    Count pitch, height;
  };
  End source, destination;
  Count width, height, depth;
};
using DriverCopy3DRocm5 = DriverCopy3DOf<unsigned>;
using DriverCopy3D = DriverCopy3DOf<std::size_t>;

// hipMemcpy3DParms
struct Copy3D {
  struct End {
    Array array;
    Position position;
    PitchedPointer memory;
  };
  End source, destination;
  Size3 extent;  // the width is in elements if either end is an array
  CopyKind kind;
};

// hipMemcpy3DPeerParms
struct PeerCopy3D {
  Copy3D::End source;
  int source_device;
  Copy3D::End destination;
  int destination_device;
  Size3 extent;
};

// hipMemAccessDesc
struct AccessRequest {
  static constexpr int kRead = 1, kReadWrite = 3;
  Location location;
  int flags;
};

// hipMemAllocationProp
struct HandleProperties {
  static constexpr int kPinned = 1;
  int type, shareable_as;
  Location location;
  void* windows_metadata;
  std::uint8_t flags[4];
};

// The same in ROCm 5.2.
struct HandlePropertiesRocm52 {
  std::uint8_t compression;
  Location location;
  int shareable_as, type;
  std::uint16_t usage;
  void* windows_metadata;
};

// hipPointerAttribute_t
struct PointerAttributes {
  int memory_type, device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned flags;
};

struct IpcHandle {
  char bytes[64];
};

}  // namespace memguard::hip
