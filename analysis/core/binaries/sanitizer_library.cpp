#include "analysis/core/binaries/sanitizer_library.h"

#include <glob.h>

#include <cstdlib>
#include <cstring>

#include "analysis/core/text/text.h"

namespace memguard {

std::vector<std::string> sanitizer_candidates(std::span<const std::string> neighbours) {
  constexpr std::string_view kFile = "libsanitizer-public.so";
  std::vector<std::string> roots;
  for (const std::string& library : neighbours)
    roots.push_back(library.substr(0, library.rfind('/') + 1) + "..");
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = secure_getenv(variable); root != nullptr && *root != '\0')
      roots.emplace_back(root);
  }
  roots.insert(roots.end(), {"/usr/local/cuda", "/opt/cuda", "/usr/lib/nvidia-cuda-toolkit"});

  std::vector<std::string> paths = {std::string(kFile)};
  for (const std::string& root : roots) {
    std::string pattern;
    for (const char letter : root)
      append(pattern, std::strchr("*?[{\\", letter) != nullptr ? "\\" : "", letter);
    // In a toolkit or a conda environment; beside a wheel's other libraries; and among an environment's
    // wheels.
    append(pattern, "/{.,lib/python3*/*-packages/nvidia/*}/{compute-sanitizer,lib}/", kFile);
    glob_t found{};
    glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  return paths;
}

std::string injected_tool() {
  for (const char* variable : {"NV_SANITIZER_INJECTION_PORT_BASE", "CUDA_INJECTION64_PATH"}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0')
      return concat("another tool, such as compute-sanitizer or a profiler, has set ", variable,
                    " to take the one place for such a tool");
  }
  return {};
}

}  // namespace memguard
