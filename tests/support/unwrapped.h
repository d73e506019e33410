// Gets a driver function in a way that no preloaded library can see.
#pragma once

#include <dlfcn.h>

namespace memguard::test {

template <class Function>
Function* unwrapped(const char* symbol) {
  void* lookup = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
  if (lookup == nullptr) lookup = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.17");
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return reinterpret_cast<Function*>(reinterpret_cast<void* (*)(void*, const char*)>(lookup)(driver, symbol));
}

}  // namespace memguard::test
