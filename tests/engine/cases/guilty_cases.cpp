// One launch among many faults, and only how far its stream came, or an assert's text, tells which.
#include <unistd.h>

#include "tests/support/kernels.h"
#include "tests/support/stream_scene.h"
#include "tests/support/torch_kernels.h"

using namespace memguard::test;

// The tests look for this in stacks.
template <typename... Arguments>
void guilty_line(CUfunction kernel, CUstream stream, Arguments... arguments) {
  OK(launch_with(kernel, stream, arguments...));
}

namespace {

constexpr int kLaunches = 30;
// At least the time after which a launch gets a mark of its own.
constexpr useconds_t kApart = 300;

struct Suspects : Pair {
  // The first launch of a kernel with an assert may wait for the device.
  Suspects() {
    OK(launch_with(in_range, first, 1U));
    finish();
  }
  // Queues them all before any runs. The guilty one comes in the middle.
  template <class Innocent, class Guilty>
  void queue(useconds_t pause, const Innocent& innocent, const Guilty& guilty) const {
    hold(first);
    for (int i = 0; i < kLaunches; ++i) {
      if (pause != 0) usleep(pause);
      if (i == kLaunches / 2) {
        guilty();
      } else {
        OK(innocent());
      }
    }
  }
  CUresult innocent(CUstream stream) const { return launch_with(store, stream, out, 1U); }
  void trap_among_others(useconds_t pause) const {
    queue(
        pause, [&] { return innocent(first); }, [&] { guilty_line(trap, first); });
    end();
  }
  void end() const {
    release_holds();
    note("error", cuStreamSynchronize(first));
  }

  CUfunction trap = load_function(kTrap);
  CUfunction in_range = load_function(kAssert);
};

}  // namespace

CASE(trap_among_spaced_launches) { Suspects().trap_among_others(kApart); }

CASE(trap_among_close_launches) { Suspects().trap_among_others(0); }

CASE(assert_among_launches_of_the_same_kernel) {
  const Suspects all;
  all.queue(
      kApart, [&] { return launch_with(all.in_range, all.first, 1U); },
      [&] { guilty_line(all.in_range, all.first, 0U); });
  all.end();
}

CASE(assert_among_other_kernels) {
  const Suspects all;
  all.queue(
      0, [&] { return all.innocent(all.first); }, [&] { guilty_line(all.in_range, all.first, 0U); });
  all.end();
}

CASE(trap_among_pytorchs_kernels) {
  const Suspects all;
  const TorchKernels torch;
  all.queue(
      0, [&] { return torch.fill(all.first, all.out, 1, 0); }, [&] { guilty_line(all.trap, all.first); });
  all.end();
}

// An innocent launch has a null pointer too, but its stream never got there.
CASE(null_before_another_null) {
  const Suspects all;
  CUfunction optional = load_function(kTwoPointers);
  all.queue(
      kApart, [&] { return launch_with(optional, all.first, all.out, CUdeviceptr{0}); },
      [&] { guilty_line(all.store, all.first, CUdeviceptr{0}, 1U); });
  all.end();
}

// The other stream's launches have not started.
CASE(trap_beside_a_held_stream) {
  const Suspects all;
  hold(all.second);
  for (int i = 0; i < 5; ++i) OK(all.innocent(all.second));
  guilty_line(all.trap, all.first);
  note("error", cuStreamSynchronize(all.first));
  release_holds();
}

// Nothing shows how far a graph came.
CASE(trap_in_a_graph) {
  const Suspects all;
  begin_capture(all.first);
  OK(all.innocent(all.first));
  OK(launch_with(all.trap, all.first));
  OK(cuGraphLaunch(instantiate(end_capture(all.first)), all.first));
  all.end();
}

// These two are for CUDA_LAUNCH_BLOCKING=1.
CASE(trap_in_a_blocking_launch) {
  const Suspects all;
  for (int i = 0; i < kLaunches; ++i) OK(all.innocent(all.first));
  note("error", launch_with(all.trap, all.first));
}

CASE(trap_in_a_graph_before_a_blocking_launch) {
  const Suspects all;
  begin_capture(all.first);
  OK(launch_with(all.trap, all.first));
  const CUresult replayed = cuGraphLaunch(instantiate(end_capture(all.first)), all.first);
  note("error", replayed != CUDA_SUCCESS ? replayed : all.innocent(all.first));
}

CASE(assert_in_a_graph) {
  const Suspects all;
  begin_capture(all.first);
  OK(all.innocent(all.first));
  OK(launch_with(all.in_range, all.first, 0U));
  OK(all.innocent(all.first));
  OK(cuGraphLaunch(instantiate(end_capture(all.first)), all.first));
  all.end();
}
