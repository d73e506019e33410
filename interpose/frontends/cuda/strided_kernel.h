// The strided-copy kernel, which does in one launch what would take a copy for each mapped run.
#pragma once

#include <map>
#include <mutex>

#include "analysis/core/transfer.h"
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {

// `context` is always the current one.
class StridedKernel {
 public:
  explicit StridedKernel(const Driver& driver) : driver_(driver) {}

  // Loads it if the `pieces` that it would save now, with those of earlier repairs, are worth the wait.
  bool ready(uint64_t context, Size pieces, bool at_any_cost, bool must_not_wait);
  Status launch(uint64_t context, const Transfer& transfer, CUstream stream);
  void forget(uint64_t context);

 private:
  struct State {
    CUfunction function = nullptr;
    bool tried = false;
    Size pieces_sent = 0;
  };

  const Driver& driver_;
  std::mutex mutex_;
  std::map<uint64_t, State> contexts_;
};

}  // namespace memguard::cuda
