// What cases with several streams share. Their memory lasts until the process ends.
#pragma once

#include <vector>

#include "tests/support/cuda_calls.h"
#include "tests/support/hold.h"

namespace memguard::test {

constexpr std::size_t kBuffer = 4096;
using Bytes = std::vector<unsigned char>;

// By name and version, since the prototypes differ between headers, or are missing from them.
template <typename... Arguments>
CUresult call(const char* name, int version, Arguments... arguments) {
  void* function = nullptr;
  OK(cuGetProcAddress(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  CHECK(function != nullptr);
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

// Each makes the new context current.
CUcontext create_context();
CUgreenCtx create_green_context();

CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent new_event();
void order(CUstream first, CUstream then);
// Keeps a stream behind the CPU, as real work does; see hold.h.
void hold(CUstream stream, void* which = new_hold());
// Releases the holds, and waits for one stream or for the context.
void finish(CUstream stream);
void finish();

Address filled(unsigned char value, std::size_t size = kBuffer);
unsigned char* pinned(unsigned char value, std::size_t size = kBuffer);
// Tell memguard, if it is there, what an allocator of the program's does.
Address make_block(Address address, std::size_t size, CUstream stream);
void end_block(Address address);

// Once all work is done.
Bytes contents(Address address, std::size_t size = kBuffer);
// `kBuffer` bytes of `around`, but for some of `value`.
Bytes pattern(unsigned char around, std::size_t first, std::size_t count, unsigned char value);
// Notes `result` and `bytes`.
void conclude(CUresult result, bool right);

// Two streams, a buffer of ones, an output of zeros, and a kernel that is loaded. Most cases hold the first
// stream, and make the later call on the second.
struct Pair {
  explicit Pair(bool is_faulty = false);
  // Streams that piled up would come to share hardware queues, and a hold would then stop both.
  ~Pair();
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;

  // The wait that a faulty case lacks.
  void order_unless_faulty() const;
  // In a faulty case, lets a stream get to its end while the others are still held.
  void overtake(CUstream later) const;
  // For work that leaves no bytes to compare: notes `result`, and whether the second stream `overtook`.
  void conclude_by_order(CUresult result) const;

  // The usual race: a held fill of some of the buffer, and a copy of all of it to the output.
  void write_late(CUstream stream) const;
  CUresult read(CUstream stream) const;
  void expect_written(CUresult result) const;
  void read_and_conclude() const;

  bool faulty;
  CUstream first = new_stream();
  CUstream second = new_stream();
  Address buffer = filled(1);
  Address out = filled(0);
  CUfunction store;
};

}  // namespace memguard::test
