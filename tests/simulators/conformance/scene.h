// What checks are built from. Nothing here is freed: it is small, and the worker soon ends.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/simulators/conformance/check.h"

namespace memguard::conformance {

using Address = CUdeviceptr;
using Bytes = std::vector<uint8_t>;

constexpr size_t kPage = 4096;
constexpr size_t kG = size_t{2} << 20;  // the mapping granule
constexpr CUmemorytype kHost = CU_MEMORYTYPE_HOST;
constexpr CUmemorytype kDevice = CU_MEMORYTYPE_DEVICE;
constexpr CUmemorytype kUnified = CU_MEMORYTYPE_UNIFIED;

inline uint8_t* host(Address address) { return reinterpret_cast<uint8_t*>(address); }

/// Stops a check whose set-up fails, with a mismatch.
void need(CUresult result, const char* what = __builtin_FUNCTION());

CUcontext context();
/// Creates a context, and makes it current.
CUcontext new_context(unsigned flags = 0);
CUstream stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent event();

Address plain(size_t size, uint8_t fill = 0);
Address pooled(size_t size, CUstream on);
Address managed(size_t size);
Address pinned(size_t size, uint8_t fill = 0);
Address pageable(size_t size, uint8_t fill = 0);
Address registered(size_t size, size_t registered_size, uint8_t fill = 0);

CUmemoryPool host_pool();

CUmemAllocationProp device_memory(CUdevice device = 0);
CUmemGenericAllocationHandle physical(size_t size, CUdevice device = 0);
Address reserve(size_t size, Address hint = 0);
CUresult grant(Address base, size_t size, CUmemAccess_flags access, CUdevice device = 0);

/// Maps a granule, and fills it.
void map_block(Address base, uint8_t fill, CUdevice device = 0);

/// A reservation with a granule for each character: '#' mapped, '.' a hole, 'r' read-only, 'n' no access.
/// Block i is filled with i + 1.
Address blocks(const std::string& layout);

Bytes read(Address address, size_t size);
uint8_t byte_at(Address address);
Bytes pattern(size_t size);

struct End {
  CUmemorytype type;
  Address address;
  size_t pitch = 0;
  size_t x = 0, y = 0, z = 0;
  size_t slice_rows = 0;
};

CUDA_MEMCPY2D shape_2d(const End& to, const End& from, size_t width, size_t height);
CUDA_MEMCPY3D shape_3d(const End& to, const End& from, size_t width, size_t height, size_t depth);
CUresult copy_2d(const End& to, const End& from, size_t width, size_t height);
CUresult copy_3d(const End& to, const End& from, size_t width, size_t height, size_t depth);

/// Holds a stream until it is opened.
class Gate {
 public:
  explicit Gate(CUstream on) { need(cuStreamWaitValue32(on, word_, 1, CU_STREAM_WAIT_VALUE_EQ)); }
  void open() const { *static_cast<volatile uint8_t*>(host(word_)) = 1; }

 private:
  Address word_ = pinned(4);
};

/// Whether a call waits for a stream. That is held for a moment if a wait is expected, and else for long.
bool waits_for(CUstream held, bool expected, const std::function<CUresult()>& call);
#define WAITS(held, call, expected) EXPECT(waits_for(held, expected, [&] { return call; }), expected)

CUgraph new_graph();
void begin_capture(CUstream on, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
CUgraph end_capture(CUstream on);
CUgraphExec instantiate(CUgraph graph);
std::vector<CUgraphNode> nodes(CUgraph graph);

/// Has a 64-byte global `table` that starts with 7, and the kernels `nothing` and `fault`.
extern const char* const kPtx;
CUmodule module();
CUresult launch(CUmodule from, const char* kernel, CUstream on);

/// An entry point that may be newer than the headers. Skips the check if the driver lacks it.
void* entry_point(const char* name, int version, cuuint64_t flags = 0);

}  // namespace memguard::conformance
