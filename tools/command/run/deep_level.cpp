#include "tools/command/run/deep_level.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "analysis/core/text/text.h"

namespace memguard::command {
namespace {

struct Setting {
  const char* value;
  std::array<const char*, 4> variables;  // the one to set, and others by which the user may have chosen
};

constexpr std::array<Setting, 3> kSettings = {{
    {"backend:cudaMallocAsync",
     {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF",
      "PYTORCH_NO_CUDA_MEMORY_CACHING"}},
    {"platform", {"XLA_PYTHON_CLIENT_ALLOCATOR"}},
    {"async", {"MEMGUARD_CUPY_ALLOCATOR"}},
}};

bool is_set(const char* variable) {
  const char* value = variable != nullptr ? std::getenv(variable) : nullptr;
  return value != nullptr && *value != '\0';
}

}  // namespace

std::vector<std::string> choose_allocators() {
  std::vector<std::string> chosen;
  for (const auto& [value, variables] : kSettings) {
    if (std::ranges::any_of(variables, is_set)) continue;
    setenv(variables[0], value, 1);
    chosen.push_back(concat(variables[0], '=', value));
  }
  return chosen;
}

}  // namespace memguard::command
