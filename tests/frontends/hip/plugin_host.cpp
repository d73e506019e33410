// Loads the plugin that it is given, and knows nothing of HIP.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  std::printf("visible_before=%d\n", dlsym(RTLD_DEFAULT, "hipMalloc") != nullptr);
  void* plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (!plugin) {
    std::fprintf(stderr, "%s\n", argc == 2 ? dlerror() : "usage: hip_plugin_host PLUGIN");
    return 2;
  }
  return reinterpret_cast<int (*)()>(dlsym(plugin, "run_plugin"))();
}
