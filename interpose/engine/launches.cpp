#include "interpose/engine/launches.h"

#include "interpose/engine/faults.h"
#include "interpose/engine/stream_work.h"

namespace memguard {

Status guard_launch(const Route& route, const KernelLaunch& launch, FunctionRef<Status()> forward) {
  const Scope scope;
  ThreadState& thread = scope.thread();
  Runtime& runtime = *thread.runtime;
  thread.table->note_launch();
  const Stream stream{launch.stream, false, route.per_thread};
  StreamWork work(thread, route, stream);
  std::vector<Use> stale;
  if (work && launch.kernel != 0) {
    shielded_lightly(runtime, [&] {
      const auto describe = [&] { return launch.describe(runtime, launch); };
      work.add_launch(work.ordering().kernels.find(thread.kernels, launch.kernel, describe), launch.arguments,
                      stale);
    });
  }
  if (!stale.empty()) [[unlikely]] {
    Pipeline pipeline({{thread, route.name}, *route.library, {Work::launch, stale, stream}});
    if (const std::optional<Result> refused = pipeline.before_call()) return refused->status;
  }
  const Status status = work.run(forward);
  if (status != 0) notice_fault({thread, route.name}, *route.library, status);
  return status;
}

}  // namespace memguard
