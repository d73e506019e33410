// What memguard says about the CPU's accesses.
#pragma once

#include "interpose/frontends/cpu_access/machine.h"
#include "interpose/process/runtime.h"
#include "interpose/vendor/backend.h"

namespace memguard::cpu_access {

// Why an access is not completed.
enum class Obstacle : uint8_t {
  none,
  not_device_memory,  // the table was out of date, and the fault is the program's own affair
  policy,
  outside,  // of every live range
  overrun,  // it starts inside
  no_right,
  forked,
  in_driver,
  capturing,
  other_cpu,
  driver_failed,
  cannot_open,
};

// What the table knows of a faulting address.
struct Target {
  enum class Is : uint8_t {
    foreign,
    live,
    beside,  // in no range, but in a granule that has a live one
    ended,
    reserved,
  };
  Is is = Is::foreign;
  Record record;
  bool certain = true;   // that the host has not taken the address over since
  bool aliased = false;  // its bytes can also be reached from another process, or at another address
};

struct AccessNote {
  Fault fault;
  Target target;
  StackId stack = kNoStack;
  Obstacle obstacle = Obstacle::none;
  Range whole;          // all that a memcpy will read, where that is known
  std::string failure;  // the driver's, in words
};

inline std::string_view call_name(Access access) { return access == Access::write ? "store" : "load"; }

// Returns the site's count so far.
uint64_t report_access(ThreadState& thread, const AccessNote& note);
void warn_of_cost(ThreadState& thread, const AccessNote& note, uint64_t count, uint64_t microseconds_each);
void report_stray_store(ThreadState& thread, StackId stack, const Record& record, Range stray);
void report_lost_stores(ThreadState& thread, StackId stack, const Record& record, Backend& backend,
                        Status status);
void report_bad_buffer(ThreadState& thread, StackId stack, const Fault& fault);

}  // namespace memguard::cpu_access
