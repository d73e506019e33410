#include "analysis/stack.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "analysis/text.h"

namespace memguard {

bool is_vendor_frame(const Frame& frame) {
  constexpr std::array<std::string_view, 8> kModules = {"libcuda.so",  "libcudart",   "libcublas", "libcupti",
                                                        "libamdhip64", "libmemguard", "libc.so",   "libffi"};
  // The static runtime is part of the program, with its inner functions renamed.
  constexpr std::array<std::string_view, 12> kFunctions = {
      "libcudart_static_", "__cudart",  "cudart::",   "cudaMem",    "cudaMalloc", "cudaFree",
      "cudaHost",          "cudaGraph", "cudaDevice", "cudaStream", "cudaIpc",    "cudaError cuda"};
  const auto starts = [](std::string_view text, const auto& prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](auto prefix) { return text.starts_with(prefix); });
  };
  return starts(file_name(frame.module), kModules) || starts(frame.function, kFunctions);
}

}  // namespace memguard
