// What the two devices say about themselves.
#include "tests/simulators/cuda/device.h"

#include <strings.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <utility>

namespace memguard::sim {
namespace {

// The rest are 0.
constexpr std::pair<CUdevice_attribute, int> kAttributes[] = {
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT_MAX},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 32},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kMultiprocessors},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
    {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3},
    {CU_DEVICE_ATTRIBUTE_GPU_OVERLAP, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
    {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR, 1},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
};

// Past the last attribute of any header that we build against.
constexpr int kAttributeLimit = 160;

int pci_bus(CUdevice device) { return valid_device(device) + 1; }

void get_device(CUdevice* out, int ordinal) { at(out) = valid_device(ordinal); }
void get_count(int* out) { at(out) = kDevices; }

void get_name(char* out, int size, CUdevice device) {
  require(out != nullptr && size > 0);
  std::snprintf(out, size, "Simulated CUDA device %d", valid_device(device));
}

void get_uuid(CUuuid* out, CUdevice device) {
  std::snprintf(at(out).bytes, sizeof out->bytes, "cudasim-device%d", valid_device(device));
}

void get_bus_id(char* out, int size, CUdevice device) {
  require(out != nullptr && size > 0);
  std::snprintf(out, size, "0000:%02x:00.0", pci_bus(device));
}

void get_by_bus_id(CUdevice* out, const char* id) {
  require(id != nullptr);
  for (CUdevice device = 0; device < kDevices; ++device) {
    char own[16];
    get_bus_id(own, sizeof own, device);
    if (strcasecmp(own, id) == 0) return get_device(out, device);
  }
  fail(CUDA_ERROR_INVALID_DEVICE);
}

void total_memory(size_t* out, CUdevice device) {
  valid_device(device);
  at(out) = kDeviceMemory;
}

void get_attribute(int* out, CUdevice_attribute attribute, CUdevice device) {
  const int bus = pci_bus(device);
  require(attribute > 0 && attribute < kAttributeLimit);
  at(out) = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? bus : 0;
  for (const auto& [known, value] : kAttributes) {
    if (known == attribute) *out = value;
  }
}

void compute_capability(int* major, int* minor, CUdevice device) {
  get_attribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  get_attribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

void can_access_peer(int* out, CUdevice device, CUdevice peer) {
  at(out) = are_peers(valid_device(device), valid_device(peer));
}

void get_peer_attribute(int* out, CUdevice_P2PAttribute attribute, CUdevice device, CUdevice peer) {
  require(device != peer, CUDA_ERROR_INVALID_DEVICE);
  can_access_peer(out, device, peer);
  if (attribute != CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED) *out = 0;
}

}  // namespace

ENTRY(cuDeviceGet, , 2000, get_device);
ENTRY(cuDeviceGetCount, , 2000, get_count);
ENTRY(cuDeviceGetName, , 2000, get_name);
ENTRY(cuDeviceGetUuid, , 9020, get_uuid);
ENTRY(cuDeviceGetUuid, _v2, 11040, get_uuid);
ENTRY(cuDeviceGetPCIBusId, , 4010, get_bus_id);
ENTRY(cuDeviceGetByPCIBusId, , 4010, get_by_bus_id);
ENTRY(cuDeviceTotalMem, _v2, 3020, total_memory);
ENTRY(cuDeviceGetAttribute, , 2000, get_attribute);
ENTRY(cuDeviceComputeCapability, , 2000, compute_capability);
ENTRY(cuDeviceCanAccessPeer, , 4000, can_access_peer);
ENTRY(cuDeviceGetP2PAttribute, , 8000, get_peer_attribute);

}  // namespace memguard::sim
