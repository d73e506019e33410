#include "interpose/frontends/sanitizer/subscription.h"

#include <dlfcn.h>

#include <cstdlib>

#include "analysis/core/binaries/sanitizer_library.h"
#include "analysis/core/text/text.h"
#include "interpose/deep/inspector.h"
#include "interpose/frontends/sanitizer/module_patcher.h"
#include "interpose/pipeline/policy.h"

namespace memguard::sanitizer {
namespace {

constinit std::atomic<bool> g_has_place{false};

void* open_library() {
  std::vector<std::string> neighbours = loaded_files("libmemguard.so");
  std::ranges::move(loaded_files("libcudart"), std::back_inserter(neighbours));
  for (const std::string& path : sanitizer_candidates(neighbours)) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) return library;
  }
  return nullptr;
}

// Returns what went wrong, or nothing.
std::string try_to_subscribe(Runtime& runtime) {
  if (patch_image().empty()) return "this memguard was built without nvcc";
  if (runtime.auditing) return "MEMGUARD_CUPTI holds the one place for such a tool";
  if (std::string tool = injected_tool(); !tool.empty()) return tool;
  void* library = open_library();
  if (library == nullptr) return std::string(kNoSanitizer);
  // The driver calls it until the process ends.
  auto* patcher = new ModulePatcher(runtime, library);
  std::string trouble = patcher->subscribe();
  if (trouble.empty()) Inspector::start(runtime, cuda::g_library, *patcher);
  return trouble;
}

}  // namespace

void subscribe(Runtime& runtime) {
  static constinit std::atomic<bool> tried{false};
  if (runtime.options.level != Level::deep || tried) return;
  shielded(runtime, [&] {
    const Policy& policy = Policy::of(runtime);
    if (tried.exchange(true) ||
        (policy.ignores(Rule::kernel_overrun) && policy.ignores(Rule::uninitialised_read)))
      return;
    const std::string trouble = try_to_subscribe(runtime);
    dlerror();  // our failures are not the program's
    g_has_place = trouble.empty();
    if (!trouble.empty()) warn_of_unchecked_kernels(runtime, trouble);
  });
}

void profiler_starts(Runtime& runtime) {
  if (!g_has_place.exchange(false)) return;
  shielded(runtime, [&] {
    runtime.log.warn(
        "a profiler is starting, and will see no kernels: at the level `deep`, memguard holds the one place "
        "for such a tool. MEMGUARD_RULES=kernel-overrun=ignore,uninitialised-read=ignore leaves it free.");
  });
}

}  // namespace memguard::sanitizer
