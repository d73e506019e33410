#pragma once

#include "tests/simulators/cuda/entry.h"
#include "tests/simulators/cuda/switches.h"

namespace memguard::sim {

constexpr int kDevices = 2;
constexpr int kMultiprocessors = 132;
constexpr size_t kDeviceMemory = size_t{80} << 30;

inline CUdevice valid_device(CUdevice device) {
  require(device >= 0 && device < kDevices, CUDA_ERROR_INVALID_DEVICE);
  return device;
}

inline bool is_host(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_HOST || location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

/// The device at a location. The host has one NUMA node, and its memory counts as device 0's.
inline CUdevice device_at(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return valid_device(location.id);
  require(is_host(location) && (location.type == CU_MEM_LOCATION_TYPE_HOST || location.id == 0));
  return 0;
}

inline bool are_peers(CUdevice one, CUdevice other) {
  return one != other && switches().peer != PeerPath::kNone;
}

}  // namespace memguard::sim
