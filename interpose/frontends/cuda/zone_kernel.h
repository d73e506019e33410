// The kernel that looks at red zones, which does in one launch what would take three calls for each
// allocation.
#pragma once

#include <map>
#include <mutex>

#include "analysis/order/zone_layout.h"
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {

// `context` is always the current one.
class ZoneKernel {
 public:
  explicit ZoneKernel(const Driver& driver) : driver_(driver) {}

  void load(Handle context);
  // Gives how many of the first questions have been put.
  size_t launch(Handle context, std::span<const ZoneQuestion> questions, CUstream stream);
  void forget(Handle context);

 private:
  const Driver& driver_;
  std::mutex mutex_;
  std::map<Handle, CUfunction> functions_;
};

}  // namespace memguard::cuda
