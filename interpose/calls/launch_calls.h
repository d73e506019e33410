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

// For a launch that is not programmatic. It takes only kernels with one address in each slot.
UsualCommand::Place append_launch(ThreadState& thread, const Route& call, Handle handle, Handle stream,
                                  const void* const* listed);
// For the others.
UsualCommand::Place append_any_launch(ThreadState& thread, const Route& call, const KernelLaunch& launch);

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
    if (!thread.follows_work) {
      thread.table->note_launch();
      return noticed(thread, call, call(values...));
    }
    thread.launches.add();
    const UsualCommand::Place place =
        launch.programmatic ? UsualCommand::Place{}
                            : append_launch(thread, call, launch.kernel, launch.stream, launch.listed);
    if (place.stream == nullptr) [[unlikely]] {
      return submit(thread, call,
                    {launch.kernel, launch.stream, launch.listed, launch.extra, launch.grid_x, launch.grid_y,
                     launch.programmatic},
                    values...);
    }
    return forward(thread, call, place, values...);
  }

 private:
  template <class... Values>
  [[gnu::always_inline]] static Status forward(ThreadState& thread, const Route& call,
                                               UsualCommand::Place place, Values... values) {
    const UsualCommand command(place);
    return noticed(thread, call, command.close(call(values...)));
  }
  [[gnu::always_inline]] static Status noticed(ThreadState& thread, const Route& call, Status status) {
    if (status != 0) [[unlikely]] {
      notice_fault({thread, call.name}, *call.library, status);
    }
    return status;
  }

  template <class... Values>
  [[gnu::noinline]] static Status submit(ThreadState& thread, const Route& call, const KernelLaunch& launch,
                                         Values... values) {
    thread.table->note_launch();
    const UsualCommand::Place place = append_any_launch(thread, call, launch);
    if (place.stream != nullptr) return forward(thread, call, place, values...);
    Submission work(thread, call);
    const auto describe = [&] {
      if (launch.kernel == 0) return;
      if (launch.programmatic) work.forbid_mark();
      const auto facts = [&] { return Front::describe(*thread.runtime, launch.kernel, launch.stream); };
      work.add_launch(work.ordering().kernels.find(thread, launch.kernel, true, facts), launch.kernel,
                      {launch.listed, Front::packed_in(launch.listed == nullptr ? launch.extra : nullptr),
                       launch.grid_x, launch.grid_y});
    };
    return work.run({launch.stream, false, call.per_thread}, describe, [&] { return call(values...); });
  }
};

}  // namespace memguard
