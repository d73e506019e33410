// The CUDASIM_* variables and CUDA_LAUNCH_BLOCKING, which are read at the first call.
#pragma once

#include <string>
#include <vector>

#include "tests/simulators/cuda/entry.h"

namespace memguard::sim {

enum class PeerPath { kWorks, kNone, kCorrupts };

struct Injection {
  std::string function;
  unsigned long nth = 0;
  bool and_later = false;
  CUresult code = CUDA_SUCCESS;
  unsigned long calls = 0;
};

struct Switches {
  Switches();

  int driver_version = 13020;
  PeerPath peer = PeerPath::kWorks;
  size_t queue_length = 1 << 16;
  bool early_reads = false;
  bool launches_block = false;
  std::vector<Injection> injections;
  std::string trace_path;
};

inline Switches& switches() { return global<Switches>(); }

/// Counts this call, and gives the error that CUDASIM_FAIL asks of it, if any.
CUresult injected_failure(const Entry& entry);

/// Adds `key=value` words to the trace line of the call under way.
[[gnu::format(printf, 1, 2)]] void trace(const char* format, ...);
void finish_trace(const Entry& entry, CUresult result);

}  // namespace memguard::sim
