// A small fake libamdhip64, for the two ages of HIP that no package provides:
//
//   FAKE_HIP=7       (default) errors stay until they are read; batch and 3D peer copies; wrong labels
//   rejected FAKE_HIP=2020    any copy between devices that lack a peer path crashes FAKE_HIP=future  as 7,
//   but it calls itself release 99
//
// It has two devices with no peer path, and does all work at once. It follows AMD's source as read, not as
// run.
#pragma once

#include <cstddef>

#include "tests/frontends/hip/more_abi.h"

namespace fake_hip {

using namespace memguard::hip;

constexpr int kHost = -1;

struct Allocation {
  char* base;
  size_t size;
  int device;   // or kHost
  char* bytes;  // The CPU cannot touch a device address, so the contents lie elsewhere.
};

Version version();
int current_device();

// Records a call's result as the last error, in the way of this version, and returns it.
Error finish(Error status);

const Allocation* allocation_at(const void* address);

}  // namespace fake_hip
