// Small faults for the tests of memguard's options.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

Copy sparse_copy(Scene& scene) {
  return {on_host(scene.pageable(4096), 400), on_device(scene.blocks("#.#"), 2 * kGranule), {333, 2}};
}

void download_sparse_rows() {
  Scene scene;
  scene.blocking(sparse_copy(scene), copy_2d);
}

CUresult overrun(Address allocation) { return cuMemsetD8(allocation, 0, 1001); }

void overrun_often(Address allocation) {
  const char* text = std::getenv("REPEATS");
  for (long i = text != nullptr ? std::strtol(text, nullptr, 10) : 1; i > 0; --i) overrun(allocation);
}

Address allocate_deep_down(int levels) {
  return levels == 0 ? allocate_device(1000) : allocate_deep_down(levels - 1);
}

}  // namespace

CASE(correct) {
  Scene scene;
  scene.blocking({on_device(scene.fresh_device(1000)), on_host(scene.pageable(1000)), {1000}}, copy_1d);
}

CASE(repair) { download_sparse_rows(); }

CASE(same_repair_elsewhere) { download_sparse_rows(); }

CASE(refusal) { note("overrun", overrun(allocate_device(1000))); }

CASE(overlap) {
  Scene scene;
  const Address base = scene.device(9 * kMiB);
  scene.blocking({on_device(base + 256), on_device(base), {8 * kMiB}}, copy_1d);
}

CASE(repeated_refusal) { overrun_often(allocate_device(1000)); }

CASE(repeated_repair) {
  Scene scene;
  const Copy copy = sparse_copy(scene);
  for (int i = 0; i < 150; ++i) {
    OK(cuMemsetD8(copy.from.row(1, 0), i, 1));
    OK(copy_2d(copy, nullptr));
    CHECK_EQ(*static_cast<std::uint8_t*>(pointer(copy.to.row(1, 0))), i);
  }
}

CASE(refusals_in_eight_threads) {
  pthread_t threads[8];
  const auto work = [](void* context) -> void* {
    OK(cuCtxSetCurrent(static_cast<CUcontext>(context)));
    overrun_often(allocate_device(1000));
    return nullptr;
  };
  for (pthread_t& thread : threads) OK(pthread_create(&thread, nullptr, work, use_device(0)));
  for (const pthread_t thread : threads) OK(pthread_join(thread, nullptr));
}

CASE(deep_allocation) { overrun(allocate_deep_down(60)); }

CASE(change_folder) { OK(chdir("elsewhere")); }

CASE(exit_with_7) { std::exit(7); }

CASE(get_killed) { std::raise(SIGKILL); }

CASE(fork_an_idle_child) {
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = -1;
  CHECK_EQ(waitpid(child, &status, 0), child);
  note("child_status", status);
}
