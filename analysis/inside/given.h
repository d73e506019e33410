// The blocks and allocations that a launch is given, as they are when it is queued or captured.
#pragma once

#include <vector>

#include "analysis/memory/table.h"
#include "analysis/order/kernels/kernel.h"

namespace memguard::inside {

// Eight bytes of a launch's arguments, whatever they mean.
struct ArgumentWord {
  Address value = 0;
  uint16_t parameter = 0;
  uint16_t within = 0;
};

struct GivenBlock {
  Range bytes;
  Record record;
  ArgumentWord argument;  // the first that leads to it
  bool is_exact = true;   // or else it stands for memory in which no block's bounds can be trusted
  bool may_be_filled = false;
  bool read_only = false;
};

struct Given {
  std::vector<GivenBlock> blocks;  // sorted and apart
  std::vector<Address> words;      // of the arguments: all that may be addresses
  Range known;                     // from the first to the last memory that the table had, and more
  // Registered memory may be a device's registers, which must not be read twice.
  bool may_peek = true;

  const GivenBlock* at(Address address) const;
  // For captured launches that cannot be told apart.
  void add(const Given& other);
};

// Blocks of a graph's pool have bounds only while they are `being_captured`: a replay uses them unseen.
Given given_to(const Kernel& kernel, const LaunchValues& values, const Table& table, bool being_captured);
// The same for a kernel of a known family, with only the bytes and the roles that its row claims.
Given claimed_by(const Kernel& kernel, const LaunchValues& values, const Table& table);

}  // namespace memguard::inside
