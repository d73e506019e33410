// several_libraries FUNCTION [+]PLUGIN...
// Loads the plugins, those with a + globally, and has each make a good and a bad copy with a handle of its
// own. FUNCTION is the plugin's `copy`, `tail_copy` or `default_copy`, or `cublasScopy_v2` to go through
// dlsym.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "tests/frontends/cublas/api.h"

template <class Function>
static Function* find(void* library, const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(library, symbol));
}

int main(int argc, char** argv) {
  std::printf("visible_before=%d\n", dlsym(RTLD_DEFAULT, "cublasScopy_v2") != nullptr);
  std::vector<void*> plugins;
  for (int i = 2; i < argc; ++i) {
    const bool global = *argv[i] == '+';
    plugins.push_back(dlopen(argv[i] + global, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL)));
    if (plugins.back() == nullptr) {
      std::puts(dlerror());
      return 1;
    }
  }
  std::printf("visible_after=%d\n", dlsym(RTLD_DEFAULT, "cublasScopy_v2") != nullptr);
  std::printf("visible_in_program=%d\n", dlsym(dlopen(nullptr, RTLD_LAZY), "cublasScopy_v2") != nullptr);
  for (size_t i = 0; i < plugins.size(); ++i) {
    const bool direct = std::strcmp(argv[1], "cublasScopy_v2") == 0;
    Blas handle = nullptr;
    CUdeviceptr x = 0, y = 0;
    if (find<int(Blas*)>(plugins[i], direct ? "cublasCreate_v2" : "create")(&handle) != 0) return 1;
    if (cuMemAlloc(&x, 80) != 0 || cuMemAlloc(&y, 40) != 0) return 1;
    auto* from = reinterpret_cast<float*>(x);
    auto* to = reinterpret_cast<float*>(y);
    for (const int n : {10, 20}) {
      const int status = direct
                             ? find<decltype(cublasScopy_v2)>(plugins[i], argv[1])(handle, n, from, 1, to, 1)
                             : find<int(Blas, int, float*, float*)>(plugins[i], argv[1])(handle, n, from, to);
      std::printf("plugin_%zu_of_%d=%d\n", i, n, status);
    }
  }
}
