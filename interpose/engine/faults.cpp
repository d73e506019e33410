#include "interpose/engine/faults.h"

#include <set>

#include "interpose/engine/pipeline.h"

namespace memguard {
namespace {

struct Faulted {
  explicit Faulted(Runtime&) {}
  std::mutex mutex;
  std::set<Handle> contexts;
};
constinit PerProcess<Faulted> g_faulted;

bool is_first_in(Runtime& runtime, Handle context) {
  Faulted& faulted = g_faulted.get(runtime);
  const std::lock_guard lock(faulted.mutex);
  // A thread without a context has the error from a stream or an event of some context.
  return (context != 0 || faulted.contexts.empty()) && faulted.contexts.insert(context).second;
}

}  // namespace

void notice_fault(const CallSite& site, Library& library, Status status) {
  Runtime& runtime = *site.thread().runtime;
  shielded(runtime, [&] {
    Backend& backend = library.backend(runtime);
    if (backend.is_gpu_fault(status) && is_first_in(runtime, backend.questions.current_context()))
      Pipeline({site, library, {Work::gpu_fault}}).report(status);
  });
}

void forget_fault(Runtime& runtime, Handle context) {
  Faulted& faulted = g_faulted.get(runtime);
  const std::lock_guard lock(faulted.mutex);
  faulted.contexts.erase(context);
  faulted.contexts.erase(0);
}

}  // namespace memguard
