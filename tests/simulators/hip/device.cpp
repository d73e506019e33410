// Versions, errors, devices, streams and memory.
#include "tests/simulators/hip/device.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>

#include "tests/frontends/hip/api.h"

namespace fake_hip {
namespace {

thread_local Error last_error = kSuccess;
thread_local Error last_result = kSuccess;
thread_local int device_in_use = 0;
std::map<const char*, Allocation> allocations;
Error gpu_fault = kSuccess;  // Waits return it, for good.

Error launch(const void* kernel) {
  if (kernel && gpu_fault == kSuccess) gpu_fault = static_cast<const FakeKernel*>(kernel)->fault;
  return finish(kSuccess);
}

Error allocate(void** out, size_t size, int device) {
  const auto map = [&](int protection) {
    return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  };
  char* bytes = map(PROT_READ | PROT_WRITE);
  if (bytes == MAP_FAILED) return finish(kOutOfMemory);
  char* base = device == kHost ? bytes : map(PROT_NONE);
  allocations[base] = {base, size, device, bytes};
  *out = base;
  return finish(kSuccess);
}

Error forget(const void* address, Error if_unknown) {
  const Allocation* allocation = allocation_at(address);
  if (allocation) allocations.erase(allocations.find(allocation->base));
  return finish(allocation ? kSuccess : if_unknown);
}

}  // namespace

Version version() {
  const char* setting = std::getenv("FAKE_HIP");
  const std::string_view age = setting ? setting : "7";
  return age == "2020" ? Version{3182} : age == "future" ? Version::of(99, 0) : Version::of(7, 1);
}

int current_device() { return device_in_use; }

Error finish(Error status) {
  if (status != kSuccess || !version().at_least(7)) last_error = status;
  return last_result = status;
}

const Allocation* allocation_at(const void* address) {
  const auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  const Allocation& before = std::prev(after)->second;
  return address < before.base + before.size ? &before : nullptr;
}

}  // namespace fake_hip

namespace memguard::hip {

using namespace fake_hip;

Error hipGetLastError() { return std::exchange(last_error, kSuccess); }
Error hipPeekAtLastError() { return last_result = last_error; }
Error hipExtGetLastError() { return std::exchange(last_result, kSuccess); }

Error hipRuntimeGetVersion(int* out) {
  if (out) *out = version().number;
  return finish(out ? kSuccess : kInvalidValue);
}

Error hipGetProcAddress(const char* name, void** out, int, uint64_t, int*) {
  Dl_info self{};
  dladdr(&allocations, &self);
  // dlvsym, so that the answer is this library's own function whatever is preloaded.
  *out = dlvsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name, "hip_4.2");
  return finish(*out ? kSuccess : kInvalidValue);
}

Error hipGetDriverEntryPoint(const char* name, void** out, unsigned long long flags, int* result) {
  return hipGetProcAddress(name, out, 0, flags, result);
}

Error hipGetDeviceCount(int* count) {
  *count = 2;
  return finish(kSuccess);
}
Error hipGetDevice(int* device) {
  *device = device_in_use;
  return finish(kSuccess);
}
Error hipDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return finish(kSuccess);
}

Error hipSetDevice(int device) {
  if (device != 0 && device != 1) return finish(kInvalidDevice);
  device_in_use = device;
  return finish(kSuccess);
}

Error hipDeviceReset() {
  std::erase_if(allocations, [](const auto& entry) { return entry.second.device == device_in_use; });
  return finish(kSuccess);
}

// A stream is its device. Work is never left waiting, so there is nothing to order.
Error hipStreamCreateWithFlags(StreamHandle* out, unsigned) {
  *out = reinterpret_cast<StreamHandle>(new int(device_in_use));
  return finish(kSuccess);
}
extern "C" int hipGetStreamDeviceId(StreamHandle stream) { return *reinterpret_cast<int*>(stream); }
Error hipStreamGetCaptureInfo(StreamHandle, int* status, unsigned long long*) {
  *status = 0;
  return finish(kSuccess);
}
Error hipEventCreateWithFlags(Event* out, unsigned) {
  *out = reinterpret_cast<Event>(&allocations);
  return finish(kSuccess);
}
Error hipStreamSynchronize(StreamHandle) { return finish(gpu_fault); }
Error hipStreamWaitEvent(StreamHandle, Event, unsigned) { return finish(kSuccess); }
Error hipEventRecord(Event, StreamHandle) { return finish(kSuccess); }
Error hipEventQuery(Event) { return finish(kSuccess); }
Error hipDeviceSynchronize() { return finish(gpu_fault); }

Error hipLaunchKernel(const void* stub, Dim3, Dim3, void**, size_t, StreamHandle) { return launch(stub); }
Error hipModuleLaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, StreamHandle, void**, void**) {
  return launch(function);
}
extern "C" const char* hipKernelNameRef(const FakeKernel* function) {
  return function ? function->name : nullptr;
}
extern "C" const char* hipKernelNameRefByPtr(const FakeKernel* stub, StreamHandle) {
  return hipKernelNameRef(stub);
}

Error hipMalloc(void** out, size_t size) { return allocate(out, size, device_in_use); }
Error hipHostMalloc(void** out, size_t size, unsigned) { return allocate(out, size, kHost); }
Error hipFree(void* address) { return forget(address, kInvalidValue); }
Error hipHostFree(void* address) { return forget(address, kInvalidValue); }
Error hipHostUnregister(void* address) { return forget(address, kNotRegistered); }

Error hipHostRegister(void* address, size_t size, unsigned) {
  char* base = static_cast<char*>(address);
  allocations[base] = {base, size, kHost, base};
  return finish(kSuccess);
}

Error hipHostGetDevicePointer(void** out, void* host, unsigned) {
  *out = host;
  return finish(kSuccess);
}

Error hipMemGetAddressRange(void** base, size_t* size, const void* address) {
  const Allocation* allocation = allocation_at(address);
  if (!allocation) return finish(kNotFound);
  *base = allocation->base;
  *size = allocation->size;
  return finish(kSuccess);
}

Error hipPointerGetAttributes(PointerAttributes* out, const void* address) {
  const MemoryTypes types = MemoryTypes::of(version());
  const Allocation* allocation = allocation_at(address);
  if (!allocation) {
    *out = {.memory_type = types.unregistered};
    return finish(version().at_least(6) ? kSuccess : kInvalidValue);
  }
  void* pointer = const_cast<void*>(address);
  *out = allocation->device == kHost ? PointerAttributes{types.host, 0, pointer, pointer}
                                     : PointerAttributes{types.device, allocation->device, pointer};
  return finish(kSuccess);
}

}  // namespace memguard::hip
