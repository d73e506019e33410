// Signals, and the work that waits on them.
//
// Work runs as late as it can: when something waits for it, or else after it has lain for a while. So a copy
// that relies on an order that it never asked for gets the wrong bytes.
//
// With HSA_STANDIN_LATE_HANDLERS set, each completion handler starts late, as on a busy machine.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "tests/simulators/hsa/machine.h"

namespace hsa_standin {

struct Signal {
  int64_t kind = 1;  // The runtime expects the value in the second word.
  std::atomic<hsa_signal_value_t> value;
  std::function<void()> on_store;  // For a queue's doorbell.

  static Signal& of(hsa_signal_t handle) { return *reinterpret_cast<Signal*>(handle.handle); }
};

struct Condition {
  hsa_signal_t signal;
  hsa_signal_condition_t test = HSA_SIGNAL_CONDITION_EQ;
  hsa_signal_value_t operand = 0;

  bool holds() const;
};

struct Work {
  const void* queue = nullptr;  // Work on one queue runs in order. Null for a copy engine.
  std::vector<Condition> after;
  std::function<void()> run;  // Called with the address space locked.
  hsa_signal_t completion{};
};

void submit(Work work);

}  // namespace hsa_standin
