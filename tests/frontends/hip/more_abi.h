// HIP's types that only tests and the simulator use.
#pragma once

#include "interpose/frontends/hip/abi.h"

namespace memguard::hip {

struct ChannelFormat {
  int bits[4];
  int kind;
};

// What the fake runtime takes for a host stub, or a module's function.
struct FakeKernel {
  const char* name;
  Error fault = kSuccess;
};

}  // namespace memguard::hip
