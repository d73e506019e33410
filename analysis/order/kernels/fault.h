// A fault that has killed a context, and which of the launches that may have been running can have caused it.
#pragma once

#include "analysis/core/failed_assert.h"
#include "analysis/order/schedule.h"

namespace memguard {

struct GpuFault {
  FaultKind kind = FaultKind::bad_address;
  std::optional<FaultPlace> place;
  std::optional<FailedAssert> assertion;
  std::optional<Schedule::Flights> flights;  // nothing at a level that does not follow launches
  std::vector<Address> host_addresses;  // those of the place and the arguments that are ordinary host memory
  uint64_t returned_on = 0;  // the key of a stream whose launch has blocked, and returned the fault
  std::vector<StackId> backward_sites;  // of the launches that a backward pass has made

  bool is_hosts(Address address) const { return std::ranges::count(host_addresses, address) != 0; }
};

// What has ruled the other launches out.
enum class Evidence : uint8_t { marks, returned, assertion, known_bytes, address, arguments, own_kernel };

struct Suspects {
  std::vector<const InFlight*> fitting;
  Evidence evidence = Evidence::marks;
  // Set only if all that fit are one kernel from one line.
  const InFlight* guilty = nullptr;
  const MemoryAccess* argument = nullptr;  // of that one, if it explains the fault
};
Suspects find_suspects(const GpuFault& fault, const Table::View& table);

// The size of an element, if an offset from the pointer that has wrapped at 32 bits explains `place`; else 0.
Size wrapped_element(const MemoryAccess& pointer, Range place);

}  // namespace memguard
