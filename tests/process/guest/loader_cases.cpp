// The loader's view. This program does not link the driver.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "tests/support/case_frame.h"

namespace {
void* g_driver = nullptr;
}

#define DRIVER_NAME(function) #function
#define DRIVER(function) reinterpret_cast<decltype(&(function))>(dlsym(g_driver, DRIVER_NAME(function)))
#include "tests/attach/column.h"

namespace memguard::test {
namespace {

void load_driver() { CHECK((g_driver = dlopen("libcuda.so.1", RTLD_NOW)) != nullptr); }

void* load_plugin(const char* name) {
  void* plugin = dlopen((std::string("$ORIGIN/") + name).c_str(), RTLD_NOW);
  CHECK(plugin != nullptr);
  return plugin;
}

bool error_names(const char* text) {
  const char* error = dlerror();
  return error != nullptr && std::strstr(error, text) != nullptr && dlerror() == nullptr;
}

CASE(column) {
  load_driver();
  download_column();
}

CASE(reload_the_driver) {
  for (int round = 0; round < 3; ++round) {
    load_driver();
    download_column();
    OK(DRIVER(cuDevicePrimaryCtxReset)(0));
    OK(dlclose(g_driver));
  }
}

// Each lookup leaves an error exactly if it fails, and a lookup that succeeds clears the one before.
void check_lookup(void* handle, const char* symbol, bool present) {
  CHECK(dlsym(RTLD_DEFAULT, "earlier_failure") == nullptr);
  CHECK_EQ(dlsym(handle, symbol) != nullptr, present);
  CHECK(present ? dlerror() == nullptr : error_names(symbol));
}

CASE(errors_of_dlsym) {
  void* program = dlopen(nullptr, RTLD_NOW);
  void* libc = dlopen("libc.so.6", RTLD_NOW);
  for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, program, libc}) {
    CHECK(dlsym(handle, "getpid") == reinterpret_cast<void*>(getpid));
    check_lookup(handle, "getpid", true);
    for (const char* symbol : {"no_such_symbol", "cuNoSuchCall", "cuInit", "hipMemcpy", "cublasScopy_v2"})
      check_lookup(handle, symbol, false);
  }
  load_driver();
  check_lookup(g_driver, "cuInit", true);
  check_lookup(g_driver, "cuMemcpy2D_v2", true);
  check_lookup(g_driver, "cuCtxGetCurrent", true);
  check_lookup(g_driver, "hipMemcpy", false);
  for (void* handle : {RTLD_DEFAULT, program, libc}) check_lookup(handle, "cuInit", false);  // it is local
  CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) != nullptr);
  for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, program}) check_lookup(handle, "cuMemAlloc_v2", true);
}

CASE(errors_across_calls) {
  load_driver();
  download_column();
  const auto allocate = DRIVER(cuMemAlloc);
  const auto release = DRIVER(cuMemFree);
  const auto upload = DRIVER(cuMemcpyHtoD);
  CUdeviceptr buffer = 0;
  const char bytes[32] = {};
  CHECK(dlopen("no_such_library.so", RTLD_NOW) == nullptr);
  OK(allocate(&buffer, 16));
  OK(upload(buffer, bytes, 16));
  CHECK(error_names("no_such_library"));
  CHECK(upload(buffer, bytes, 32) != CUDA_SUCCESS);
  CHECK(dlerror() == nullptr);
  OK(release(buffer));
}

// The first call reaches memguard before any driver is loaded.
CASE(plugin_with_a_stub) {
  const auto free_null =
      reinterpret_cast<int (*)(int*)>(dlsym(load_plugin("guest_shim.so"), "shim_free_null"));
  int result = 0;
  note("stub_calls", free_null(&result));
  note("stub_result", result);
  load_driver();
  download_column();
}

CASE(plugin_with_an_unrelated_function) {
  load_driver();
  void* function = dlsym(load_plugin("guest_shim.so"), "cuLaunch");
  note("answer", reinterpret_cast<const char* (*)(int)>(function)(0));
}

CASE(constructor_waits_for_a_thread) {
  load_driver();
  OK(DRIVER(cuInit)(0));
  alarm(10);
  void* plugin = load_plugin("guest_waiting_plugin.so");
  note("later", reinterpret_cast<int (*)()>(dlsym(plugin, "overrun_later"))());
}

CASE(plugin_in_anothers_place) {
  load_driver();
  download_column();
  for (const std::string name : {"twin_a", "twin_b"}) {
    void* plugin = load_plugin(("guest_" + name + ".so").c_str());
    void* function = dlsym(plugin, name.c_str());
    CUdeviceptr buffer = 0;
    OK(reinterpret_cast<CUresult (*)(CUdeviceptr*)>(function)(&buffer));
    note_unsigned(("at_" + name).c_str(), reinterpret_cast<std::uint64_t>(function));
    OK(dlclose(plugin));
  }
}

}  // namespace
}  // namespace memguard::test
