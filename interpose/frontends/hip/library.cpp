#include "interpose/frontends/hip/library.h"

#include <dlfcn.h>

#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {

constinit Library library{"libamdhip64", kNotSupported,
                          [](Runtime& runtime) -> Backend& { return Hip::of(runtime).backend; }};

void* find_function(const char* symbol) {
  if (void* function = library.find(symbol)) return function;
  // The oldest runtimes have another file name.
  const ErrnoKeeper errno_keeper;
  void* function = plain_dlsym(RTLD_NEXT, symbol);
  dlerror();
  return function;
}

Version version() {
  static constinit std::atomic<int> known{0};
  int number = known.load(std::memory_order_relaxed);
  if (number == 0 && real::hipRuntimeGetVersion.unnoted(&number) == kSuccess)
    known.store(number, std::memory_order_relaxed);
  return {number};
}

bool layouts_are_known() {
  const Version found = version();
  if (found.major() <= kNewestKnownRelease) [[likely]] {
    return found.number != 0;
  }
  static constinit std::atomic<bool> said{false};
  Runtime& runtime = *t_thread->runtime;
  if (said.load(std::memory_order_relaxed) || said.exchange(true)) return false;
  shielded(runtime, [&] {
    runtime.log.warn(
        "HIP " + std::to_string(found.major()) + '.' + std::to_string(found.minor()) +
        " is newer than the releases that memguard knows (up to " + std::to_string(kNewestKnownRelease) +
        "). Calls that take a structure pass through unchecked, and copies between devices are not judged.");
  });
  return false;
}

}  // namespace memguard::hip
