// A fault that has killed a context, and which of the launches in flight is likely to have caused it.
#pragma once

#include "analysis/memory/table.h"
#include "analysis/order/schedule.h"

namespace memguard {

struct GpuFault {
  FaultKind kind = FaultKind::bad_address;
  std::optional<FaultPlace> place;
  std::optional<Schedule::Flights> flights;  // nothing at a level that does not follow launches
  std::vector<Address> host_addresses;       // those of the place and the words that are ordinary host memory
};

// Why a launch is suspected; stronger is greater.
enum class Evidence : uint8_t {
  alone,  // no other kernel was in flight
  // A word of its arguments is
  nearest,  // the closest of all to the fault
  host,
  null,
  odd,  // not a multiple of 4, where an access was misaligned
  ended,
  same_reservation,
  adjacent,  // in the range that the fault is just outside of
  same_range,
};

struct Suspect {
  size_t launch = 0;
  Evidence evidence = Evidence::alone;
  std::optional<Word> word;
  size_t equals = 0;  // other kernels that the evidence fits as well
};

std::optional<Suspect> find_suspect(const GpuFault& fault, const Table::View& table);

}  // namespace memguard
