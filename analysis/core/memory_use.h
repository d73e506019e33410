// Who has the memory, as plain values: the library logs them, and the command reads and shows them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/core/record.h"

namespace memguard {

// The live memory of one kind, on one device, from one site.
struct Holder {
  std::string kind;                // a range's, or "cached" for the bytes of pools that no block has
  std::optional<uint64_t> device;  // absent for host memory
  uint64_t count = 0;
  Size bytes = 0;
  bool growing = false;
  Stack made;
};

struct Peak {
  uint64_t device = 0;
  Size bytes = 0;
  uint64_t time = 0;
  std::vector<Holder> holders;
};

// The memory on all devices over time. A sample holds until the next.
struct Timeline {
  struct Sample {
    uint64_t time = 0;
    Size total = 0;
    std::vector<Size> by_site;
  };
  std::vector<Holder> sites;  // those that held the most, each with its largest sample as its bytes
  std::vector<Sample> samples;
};

struct Usage {
  std::vector<Peak> peaks;
  Timeline timeline;
};

// An allocation that failed for lack of memory.
struct Shortage {
  struct Neighbour {
    uint64_t pid = 0;
    std::optional<uint64_t> rank;
    std::string program;
    Size bytes = 0;
  };
  std::string call;
  Size requested = 0;
  std::optional<uint64_t> device;  // absent for host memory
  std::optional<Size> free;
  std::optional<Size> total;
  Size held = 0;  // by this process, there
  Stack stack;
  std::vector<Holder> holders;
  std::vector<Neighbour> others;  // guarded processes on the same device
};

}  // namespace memguard
