#include "analysis/stack.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "analysis/text.h"

namespace memguard {

std::string demangled(std::string_view symbol) {
  std::string name(symbol);
  if (!symbol.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

Stack with_inlined(const Stack& stack) {
  Stack all;
  for (const Frame& frame : stack) {
    all.insert(all.end(), frame.inlined.begin(), frame.inlined.end());
    all.push_back(frame);
  }
  return all;
}

bool is_users(const Frame& frame) {
  constexpr std::array<std::string_view, 8> kModules = {"libcuda.so",  "libcudart",   "libcublas", "libcupti",
                                                        "libamdhip64", "libmemguard", "libc.so",   "libffi"};
  // The static runtime is part of the program, with its inner functions renamed.
  constexpr std::array<std::string_view, 12> kFunctions = {
      "libcudart_static_", "__cudart",  "cudart::",   "cudaMem",    "cudaMalloc", "cudaFree",
      "cudaHost",          "cudaGraph", "cudaDevice", "cudaStream", "cudaIpc",    "cudaError cuda"};
  constexpr std::array<std::string_view, 11> kFolders = {
      "/usr/include/",   "/include/c++/",   "/include/cuda", "/include/thrust/",
      "/include/cccl/",  "/include/hip/",   "/include/crt/", "/lib/python3",
      "/site-packages/", "/dist-packages/", "<frozen "};
  const auto holds_source = [&](std::string_view folder) {
    return frame.file.find(folder) != std::string::npos;
  };
  const auto starts = [](std::string_view text, const auto& prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](auto prefix) { return text.starts_with(prefix); });
  };
  return !starts(file_name(frame.module), kModules) && !starts(frame.function, kFunctions) &&
         std::none_of(kFolders.begin(), kFolders.end(), holds_source);
}

}  // namespace memguard
