// A program that does not link the driver, and the ways in which it can find the driver's functions.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <string>

namespace {
void* (*resolve)(const char* name, const char* symbol) = nullptr;
}

// cuda.h turns a function's name into its symbol, such as cuMemcpy2D_v2, by a macro.
#define EXPANDED(function) #function
#define DRIVER(function) \
  reinterpret_cast<decltype(&function)>(resolve(#function, EXPANDED(function)))  // NOLINT
#include "tests/attach/column.h"

using namespace memguard::test;

namespace {

constexpr int kVersion = 12000;

using ResolverV1 = CUresult (*)(const char*, void**, int, cuuint64_t);
using ResolverV2 = CUresult (*)(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);

template <typename Function = void*>
Function symbol_of(void* library, const char* symbol) {
  CHECK(library != nullptr);
  void* found = dlsym(library, symbol);
  CHECK(found != nullptr);
  return reinterpret_cast<Function>(found);
}

void* driver() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

void* plugin() {
  std::string path(4096, '\0');
  CHECK(readlink("/proc/self/exe", path.data(), path.size()) > 0);
  return dlopen((path.substr(0, path.rfind('/')) + "/attach_plugin.so").c_str(), RTLD_NOW | RTLD_LOCAL);
}

void* ask_v1(const char* name, int version) {
  void* found = nullptr;
  OK(symbol_of<ResolverV1>(driver(), "cuGetProcAddress")(name, &found, version, 0));
  return found;
}

void* ask_v2(ResolverV2 resolver, const char* name) {
  void* found = nullptr;
  auto status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  OK(resolver(name, &found, kVersion, 0, &status));
  CHECK_EQ(status, CU_GET_PROC_ADDRESS_SUCCESS);
  return found;
}

bool is_in_the_driver(void* function) {
  Dl_info place{};
  return dladdr(function, &place) != 0 && std::strstr(place.dli_fname, "libcuda.so") != nullptr;
}

}  // namespace

// It must run before any case that loads the driver.
CASE(absent_libraries) {
  for (const char* name : {"cuMemcpy2D_v2", "cuGetProcAddress_v2", "hipMemcpy", "cublasScopy_v2"}) {
    dlerror();
    note(name, dlsym(RTLD_DEFAULT, name) == nullptr && dlerror() != nullptr ? "absent" : "found");
  }
}

CASE(by_plugin) { symbol_of<void (*)()>(plugin(), "plugin_download")(); }

CASE(by_dlsym) {
  resolve = [](const char*, const char* symbol) { return symbol_of(driver(), symbol); };
  download_column();
}

CASE(by_old_resolver) {
  resolve = [](const char* name, const char*) { return ask_v1(name, kVersion); };
  download_column();
}

CASE(by_new_resolver) {
  resolve = [](const char* name, const char*) {
    return ask_v2(symbol_of<ResolverV2>(driver(), "cuGetProcAddress_v2"), name);
  };
  download_column();
}

// As the CUDA runtime does it.
CASE(by_resolved_resolver) {
  resolve = [](const char* name, const char*) {
    return ask_v2(reinterpret_cast<ResolverV2>(ask_v1("cuGetProcAddress", kVersion)), name);
  };
  download_column();
}

CASE(other_lookups_keep_their_caller) {
  note("own_scope", symbol_of<bool (*)()>(plugin(), "plugin_finds_itself")());
  note("next", symbol_of<bool (*)()>(plugin(), "plugin_finds_next")());
}

CASE(unknown_names) {
  const auto resolver = symbol_of<ResolverV2>(driver(), "cuGetProcAddress_v2");
  for (const char* name : {"", "cuMemcpyNowhere"}) {
    void* found = nullptr;
    auto status = CU_GET_PROC_ADDRESS_SUCCESS;
    note(*name != '\0' ? "unknown_result" : "empty_result", resolver(name, &found, kVersion, 0, &status));
    note(*name != '\0' ? "unknown_status" : "empty_status", status);
    CHECK(found == nullptr);
  }
  note("by_dlsym",
       dlsym(driver(), "cuMemcpyNowhere") == nullptr && dlerror() != nullptr ? "absent" : "found");
}

// These take 32-bit sizes and addresses: a wrapper for their _v2 twins would misread them.
CASE(old_abi_is_left_alone) {
  for (const char* name : {"cuMemcpyHtoD", "cuMemAlloc"}) {
    CHECK(is_in_the_driver(symbol_of(driver(), name)));
    CHECK(is_in_the_driver(ask_v1(name, 3010)));
  }
  note("owner", "driver");
}
