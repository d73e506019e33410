// The handlers' part for calls that launch a kernel.
#pragma once

#include "interpose/calls/commands/submission.h"
#include "interpose/calls/commands/usual_command.h"
#include "interpose/calls/faults.h"

namespace memguard {

struct KernelLaunch {
  Handle kernel = 0;
  Handle stream = 0;
  const void* const* listed = nullptr;
  void** extra = nullptr;
  unsigned grid_x = 1;
  unsigned grid_y = 1;
  bool programmatic = false;  // it may start before the launch ahead of it has ended
};

// The front end's `Front` has `describe(runtime, kernel, stream)`, which gives KernelFacts, and
// `packed_in(extra)`.
template <class Front>
class Launches {
 public:
  // The call is made with `values`.
  template <class... Values>
  [[gnu::always_inline]] static Status guard(const Route& call, const KernelLaunch& launch,
                                             Values... values) {
    const Scope scope;
    if (!scope) return call(values...);
    ThreadState& thread = scope.thread();
    thread.table->note_launch();
    UsualCommand command;
    if (thread.follows_work) [[likely]] {
      shielded_lightly(
          thread, [&]() __attribute__((always_inline)) {
            const Kernel* kernel = Kernels::recent(thread, launch.kernel);
            if (kernel == nullptr || launch.listed == nullptr) return;
            const bool reads = !thread.in_library;
            const bool lists = reads && kernel->has_lists();
            if (lists) [[unlikely]] {
              kernel->read({launch.listed, {}, launch.grid_x, launch.grid_y}, thread.arguments);
            }
            command.append(
                thread, Ordering::of(thread, *call.library), call, {launch.stream, false, call.per_thread},
                {lists ? thread.arguments.size() : kernel->slot_count(), reads && !launch.programmatic,
                 kernel, reads},
                [&](Appender & appender) __attribute__((always_inline)) {
                  const auto add = [&](Address address, Size size, const ArgumentSlot& slot)
                      __attribute__((always_inline)) {
                    return appender.add(address, size, slot);
                  };
                  if (!lists) return !reads || kernel->each_slot(launch.listed, add);
                  for (const KernelArgument& argument : thread.arguments) {
                    if (!add(argument.address, argument.size, kernel->slot(argument.slot))) return false;
                  }
                  return true;
                });
          });
      if (!command) [[unlikely]] {
        return submit(thread, call, launch, values...);
      }
    }
    const Status status = call(values...);
    if (status != 0) [[unlikely]] {
      if (command) command.close(status);
      notice_fault({thread, call.name}, *call.library, status);
    }
    return status;
  }

 private:
  template <class... Values>
  [[gnu::noinline]] static Status submit(ThreadState& thread, const Route& call, KernelLaunch launch,
                                         Values... values) {
    Submission work(thread, call);
    const auto describe = [&] {
      if (launch.kernel == 0) return;
      if (launch.programmatic) work.forbid_mark();
      const auto facts = [&] { return Front::describe(*thread.runtime, launch.kernel, launch.stream); };
      work.add_launch(work.ordering().kernels.find(thread, launch.kernel, true, facts),
                      {launch.listed, Front::packed_in(launch.listed == nullptr ? launch.extra : nullptr),
                       launch.grid_x, launch.grid_y});
    };
    return work.run({launch.stream, false, call.per_thread}, describe, [&] { return call(values...); });
  }
};

}  // namespace memguard
