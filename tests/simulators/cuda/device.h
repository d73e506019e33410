#pragma once

#include "tests/simulators/cuda/entry.h"
#include "tests/simulators/cuda/switches.h"

namespace memguard::sim {

constexpr int kDevices = 2;
constexpr size_t kDeviceMemory = size_t{80} << 30;

inline CUdevice valid_device(CUdevice device) {
  require(device >= 0 && device < kDevices, CUDA_ERROR_INVALID_DEVICE);
  return device;
}

inline bool are_peers(CUdevice one, CUdevice other) {
  return one != other && switches().peer != PeerPath::kNone;
}

}  // namespace memguard::sim
