// HIP's types that only tests and the simulator use.
#pragma once

#include "interpose/frontends/hip/abi.h"

namespace memguard::hip {

struct ChannelFormat {
  int bits[4];
  int kind;
};

}  // namespace memguard::hip
