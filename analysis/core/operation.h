// One vendor-neutral value for every call or access that touches or ends memory.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "analysis/core/generic/enum_set.h"
#include "analysis/core/transfer.h"

namespace memguard {

class Kernel;
struct GpuFault;
struct Hazard;
struct AccessFault;

enum class Work : uint8_t {
  transfer,      // a copy or fill
  batch,         // several copies
  node,          // a copy or fill that is put into a graph by hand
  graph,         // the nodes of a graph, as it is launched
  library_copy,  // a copy that a library above the driver is asked for, and will hand down
  blas,          // or a collective
  launch,        // of a kernel
  queued,        // any work, as it meets that of another stream
  free,
  mapping,
  cpu_access,
  unseen_copy,    // one that reached the driver past every wrapper
  kernel_access,  // one that a launch has made itself
  gpu_fault,      // any call that is the first to learn of one
};

constexpr bool is_above_driver(Work work) { return work == Work::library_copy || work == Work::blas; }

// When the work runs.
enum class When : uint8_t { now, captured, graph_launch };

// The bytes that one part of an operation touches: an entry of a batch, a node, an operand.
struct Use {
  Transfer transfer;
  std::optional<Side> only;  // an operand is one side; the other is the same
  size_t number = 0;         // of a node, among all of its graph
  Handle node = 0;
  bool read_source_now = false;  // the caller may change the source as soon as the call returns
  std::string arguments;         // a sentence that says it in the terms of the library that was called

  // Set if it is the byte that a kernel's argument names, or a graph's copy.
  struct Pointer {
    const Kernel* kernel = nullptr;
    uint16_t slot = 0;
    std::optional<Record> captured;  // the block that it named when its graph was made, if that has ended
  };
  std::optional<Pointer> pointer;

  bool has(Side side) const { return !transfer.extent.empty() && only.value_or(side) == side; }
};

struct FreeCall {
  Address address = 0;     // or a handle's value
  EnumSet<Kind> kinds;     // what this call can free
  Size size = 0;           // given only when a reservation is freed
  Address base = address;  // of the range that a success ends
};

struct MappingCall {
  enum class What : uint8_t { map, unmap, set_access, ipc_export };
  What what;
  Range range;
  Handle handle = 0;  // for `map`
  Size offset = 0;    // for `map`
  Size granule = 0;   // 0 if unknown
};

struct CpuAccess {
  enum class What : uint8_t {
    within,        // a live range
    beside,        // in no range, but in a granule that has a live one
    ended,         // in a range that has ended
    reserved,      // in a hole
    stray_store,   // outside any allocation, in a page that was open
    lost_stores,   // accepted, but then not taken by the driver
    driver_crash,  // the driver's own access to a host buffer
  };
  What what;
  Address address = 0;
  Access access = Access::read;
  Record record;
  Range whole;            // all that a memcpy will read, where that is known
  bool forked = false;    // the memory is the parent process's
  bool unmapped = false;  // the kernel has no page there, not even a closed one
};

// What a library's copy call says beyond its Transfer.
struct LibraryCopy {
  bool strides_below_one = false;
  // The device variable that one side names. Its address is 0 if only its size is known.
  std::optional<Record> variable;
  Side side = Side::destination;
  Range part;               // of the variable, in offsets
  std::string_view advice;  // in the library's terms, instead of the rule's own
};

struct UnseenCopy {
  std::string_view symbol;
  bool has_wrapper = false;
};

struct Operation {
  Work work;
  std::span<const Use> uses;  // empty where `details` says it all
  Stream stream;
  When when = When::now;  // the engine finds out by itself whether the stream is being captured
  std::variant<std::monostate, FreeCall, MappingCall, CpuAccess, LibraryCopy, UnseenCopy, const Hazard*,
               const GpuFault*, const AccessFault*>
      details;
  StackId instantiated = kNoStack;  // of a graph

  template <class Details>
  const Details* as() const {
    return std::get_if<Details>(&details);
  }
};

}  // namespace memguard
