// Makes the sparse copy that the driver rejects, the way the CUDA runtime reaches the driver: by dlopen.
#include <cuda.h>
#include <dlfcn.h>

#include <array>

#include "analysis/core/text/text.h"
#include "tools/command/commands.h"

// cuda.h renames functions to their current ABI, so the name must be expanded before it is quoted.
#define MEMGUARD_QUOTED(name) #name
#define MEMGUARD_DRIVER(function, ...) \
  call<decltype(&(function))>(driver, MEMGUARD_QUOTED(function), __VA_ARGS__)

namespace memguard::command {
namespace {

void tell(std::string_view key, std::string_view value) { write_output(concat(key, ' ', value, '\n')); }

template <typename Function, typename... Arguments>
void call(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<Function>(dlsym(driver, name));
  if (function == nullptr) throw Error(concat("the driver has no ", name));
  const CUresult result = function(arguments...);
  if (result == CUDA_SUCCESS) return;
  const char* error = nullptr;
  const auto error_name = reinterpret_cast<decltype(&cuGetErrorName)>(dlsym(driver, "cuGetErrorName"));
  if (error_name != nullptr) error_name(result, &error);
  throw Error(
      concat(name, " gave ", error != nullptr ? error : "error", " (", static_cast<int>(result), ')'));
}

CUdevice describe(void* driver) {
  CUdevice device = 0;
  int version = 0;
  int count = 0;
  std::array<char, 256> name{};
  MEMGUARD_DRIVER(cuInit, 0U);
  MEMGUARD_DRIVER(cuDriverGetVersion, &version);
  MEMGUARD_DRIVER(cuDeviceGetCount, &count);
  MEMGUARD_DRIVER(cuDeviceGet, &device, 0);
  MEMGUARD_DRIVER(cuDeviceGetName, name.data(), static_cast<int>(name.size() - 1), device);
  tell("driver", concat("CUDA ", version / 1000, '.', version % 1000 / 10, ", ", count_text(count, "device"),
                        ", the first is ", name.data()));
  constexpr int kFirstWithLayouts = 12040;
  tell("layouts",
       version >= kFirstWithLayouts && dlsym(driver, "cuFuncGetParamInfo") != nullptr ? "yes" : "no");
  return device;
}

// Maps blocks 0 and 2 of three, and reads one byte of each in one 2D copy. The process's end frees it all.
void copy_across_hole(void* driver, CUdevice device) {
  CUcontext context = nullptr;
  MEMGUARD_DRIVER(cuDevicePrimaryCtxRetain, &context, device);
  MEMGUARD_DRIVER(cuCtxSetCurrent, context);
  const CUmemLocation location{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
  const CUmemAccessDesc rights{.location = location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t block = 0;
  CUdeviceptr base = 0;
  MEMGUARD_DRIVER(cuMemGetAllocationGranularity, &block, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  MEMGUARD_DRIVER(cuMemAddressReserve, &base, 3 * block, 0, 0, 0);
  constexpr std::array<unsigned char, 4> kExpected = {0xee, 11, 22, 0xee};
  for (const size_t row : {0, 1}) {
    const CUdeviceptr address = base + 2 * row * block;
    CUmemGenericAllocationHandle handle = 0;
    MEMGUARD_DRIVER(cuMemCreate, &handle, block, &properties, 0);
    MEMGUARD_DRIVER(cuMemMap, address, block, 0, handle, 0);
    MEMGUARD_DRIVER(cuMemSetAccess, address, block, &rights, 1);
    MEMGUARD_DRIVER(cuMemcpyHtoD, address, &kExpected[1 + row], 1);
  }
  std::array<unsigned char, 4> bytes = {0xee, 0, 0, 0xee};
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = base,
                           .srcPitch = 2 * block,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = &bytes[1],
                           .dstPitch = 1,
                           .WidthInBytes = 1,
                           .Height = 2};
  MEMGUARD_DRIVER(cuMemcpy2D, &copy);
  tell("bytes", bytes == kExpected ? "right" : "wrong");
}

}  // namespace

int probe_driver() {
  try {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) throw Error(dlerror());
    copy_across_hole(driver, describe(driver));
  } catch (const Error& error) {
    tell("error", error.what());
  }
  return kExitClean;
}

}  // namespace memguard::command
