// A stand-in for libhsa-runtime64, the layer under AMD's HIP runtime, so that the real libamdhip64 runs with
// no AMD GPU. It shows one CPU and two GPUs. It moves bytes for the copy engines and for the runtime's own
// copy and fill kernels, and runs no other kernel.
//
// HSA_STANDIN_PEER describes the path between the GPUs: "on" (default), "off", or "corrupt", which reports
// success and delivers wrong bytes.
#pragma once

#include <hsa/hsa.h>

#include <cstdint>
#include <cstring>
#include <string>

namespace hsa_standin {

// The value of an hsa_agent_t.
using Agent = uint64_t;
constexpr Agent kCpu = 1;
constexpr Agent kFirstGpu = 2;
constexpr Agent kLastGpu = 3;

constexpr size_t kPage = 4096;

// The value of a memory pool's handle.
struct Pool {
  enum Kind : uint32_t { kCoarse, kFine, kKernelArguments, kGroup };
  uint32_t owner;
  Kind kind;
};

enum class PeerPath { kOn, kOff, kCorrupt };
PeerPath peer_path();

// Ends the process as the real layer does when a GPU touches memory that it may not.
[[noreturn]] void fault(Agent gpu, uintptr_t address, const char* reason);

// Ends the process because the stand-in was asked for something that it does not model.
[[noreturn]] void unsupported(const std::string& what);

template <class T>
hsa_status_t answer(void* out, const T& value) {
  std::memcpy(out, &value, sizeof value);  // NOLINT(bugprone-sizeof-expression): some answers are pointers
  return HSA_STATUS_SUCCESS;
}

}  // namespace hsa_standin
