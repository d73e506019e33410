// A stand-in for libcupti's callback interface. The simulated driver tells it of its calls, and the stand-in
// for the runtime of its own. It shares no declaration with memguard.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstring>

#include "tests/simulators/cupti/simulated.h"

namespace {

constexpr int kInvalidParameter = 1, kTaken = 39;
constexpr int kDriver = 1, kRuntime = 2;
// A driver callback's id is its place here. The last stands for a call that is newer than memguard.
constexpr std::array kDriverCalls = {"",
                                     "cuInit",
                                     "cuMemcpy",
                                     "cuMemcpyHtoD_v2",
                                     "cuMemcpyDtoH_v2",
                                     "cuMemcpyDtoD_v2",
                                     "cuMemcpy2DUnaligned_v2",
                                     "cuMemcpy2DAsync_v2",
                                     "cuMemsetD8_v2",
                                     "cuMemsetD2D8_v2",
                                     "cuLibraryGetGlobal",
                                     "cuMemcpyHtoD"};

struct CallbackData {
  int exiting;
  const char* function;
  const void* parameters;
  const int* result;
  const char* kernel;
  void* context;
  uint32_t context_id;
  uint64_t* kept;
  uint32_t correlation;
};
using Callback = void (*)(void*, int, uint32_t, const CallbackData*);

std::atomic<Callback> subscriber{nullptr};
void* user_data = nullptr;
std::atomic<bool> runtime_enabled{false};
std::array<std::atomic<bool>, kDriverCalls.size()> driver_enabled{};

// The simulated driver does not pass on its arguments, so the runtime tells of cuLibraryGetGlobal itself.
void on_driver_call(const char* symbol) {
  uint64_t kept = 0;
  if (std::strncmp(symbol, "cuMem", 5) == 0) cuptisimNotify(kDriver, symbol, nullptr, nullptr, &kept);
}

}  // namespace

extern "C" {

void cuptisimNotify(int domain, const char* function, const void* parameters, const int* result,
                    uint64_t* kept) {
  uint32_t id = 0;
  for (uint32_t i = 0; i < kDriverCalls.size(); ++i)
    id = std::strcmp(kDriverCalls[i], function) == 0 ? i : id;
  const Callback callback = subscriber;
  const CallbackData data{result != nullptr, function, parameters, result, nullptr, nullptr, 0, kept, 0};
  if (callback != nullptr && (domain == kRuntime ? runtime_enabled : driver_enabled[id]))
    callback(user_data, domain, id, &data);
}

int cuptiSubscribe(void** handle, Callback callback, void* user) {
  // It starts the driver through dlsym, which leads back into memguard's cuInit.
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0);
  Callback none = nullptr;
  if (!subscriber.compare_exchange_strong(none, callback)) return kTaken;
  user_data = user;
  *handle = &subscriber;
  reinterpret_cast<void (*)(void (*)(const char*))>(dlsym(driver, "cudasimObserve"))(on_driver_call);
  return 0;
}

int cuptiUnsubscribe(void*) {
  subscriber = nullptr;
  return 0;
}

int cuptiEnableDomain(uint32_t enable, void* handle, int domain) {
  if (handle != &subscriber || domain != kRuntime) return kInvalidParameter;
  runtime_enabled = enable != 0;
  return 0;
}

int cuptiEnableCallback(uint32_t enable, void* handle, int domain, uint32_t id) {
  if (handle != &subscriber || domain != kDriver || id >= kDriverCalls.size()) return kInvalidParameter;
  driver_enabled[id] = enable != 0;
  return 0;
}

int cuptiGetCallbackName(int domain, uint32_t id, const char** name) {
  if (domain != kDriver || id == 0 || id >= kDriverCalls.size()) return kInvalidParameter;
  *name = kDriverCalls[id];
  return 0;
}
}
