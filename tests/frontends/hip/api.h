// The HIP calls that test programs make. One program serves ROCm 5, 6 and 7, so it cannot use AMD's headers,
// and the names are weak because each release lacks some.
#pragma once

#include "tests/frontends/hip/more_abi.h"

namespace memguard::hip {

#define HIP_FUNCTION(name, ...) extern "C" [[gnu::weak]] Error name(__VA_ARGS__);
#include "interpose/frontends/hip/functions.inc"
#include "tests/frontends/hip/more_functions.inc"
#undef HIP_FUNCTION

}  // namespace memguard::hip
