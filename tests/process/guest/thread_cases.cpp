// Unusual threads and stacks. This program links the neighbour, and so can run code inside a driver call.
#include <execinfo.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "tests/process/guest/calls.h"
#include "tests/process/guest/neighbour.h"
#include "tests/support/case_frame.h"

namespace memguard::test {
namespace {

void* run_thread(void* (*body)(void*), const pthread_attr_t* attributes = nullptr) {
  pthread_t thread{};
  void* result = nullptr;
  MUST_WORK(pthread_create(&thread, attributes, body, nullptr));
  MUST_WORK(pthread_join(thread, &result));
  return result;
}

// Makes the process's first call, and findings with a picture, a history and long names.
void make_findings() {
  say("column", column_from_scratch());
  const CUdeviceptr buffer = small_buffer();
  say("overrun", overrun(buffer));
  say("overlap", cuMemcpyDtoD(buffer + 1, buffer, 200));
  cuMemFree(buffer);
  say("double_free", cuMemFree(buffer));
}

CASE(small_stack) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  const char* size = std::getenv("STACK_KIB");
  OK(pthread_attr_setstacksize(&attributes, (size != nullptr ? std::atoi(size) : 64) * 1024));
  run_thread(
      [](void*) -> void* {
        make_findings();
        return nullptr;
      },
      &attributes);
}

// The fiber's stack is the last sixteenth of `memory`; nothing may touch the rest.
constexpr std::size_t kFiberMemory = 512 * 1024;
void run_fiber(char* memory) {
  constexpr std::size_t kStack = kFiberMemory / 16;
  constexpr char kUntouched = 0x5a;
  std::memset(memory, kUntouched, kFiberMemory);
  ucontext_t caller{};
  ucontext_t fiber{};
  getcontext(&fiber);
  fiber.uc_stack = {.ss_sp = memory + kFiberMemory - kStack, .ss_size = kStack};
  fiber.uc_link = &caller;
  makecontext(&fiber, make_findings, 0);
  swapcontext(&caller, &fiber);
  const char* lowest =
      std::find_if(memory, memory + kFiberMemory, [](char byte) { return byte != kUntouched; });
  say("stack_used", memory + kFiberMemory - lowest);
}

CASE(fiber_on_the_heap) { run_fiber(static_cast<char*>(std::malloc(kFiberMemory))); }

// By its address this fiber seems to have megabytes of the thread's stack below it.
CASE(fiber_in_a_local_array) {
  char memory[kFiberMemory];
  run_fiber(memory);
}

#if defined(__x86_64__)
// A task runtime switches stacks by hand, so this frame's unwind rules point above the new stack.
[[gnu::noinline]] void run_on(char* top, void (*task)()) {
  [[maybe_unused]] volatile char locals[1024];
  locals[0] = 0;
  asm volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp"
               : "+D"(top), "+S"(task)
               :
               : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "memory");
}

CASE(fiber_by_hand) {
  auto* memory =
      static_cast<char*>(mmap(nullptr, 2 * kFiberMemory, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  OK(mprotect(memory, kFiberMemory, PROT_READ | PROT_WRITE));
  run_on(memory + kFiberMemory, make_findings);
}
#endif

CASE(after_the_main_thread) {
  static const pthread_t main_thread = pthread_self();
  const auto body = [](void*) -> void* {
    MUST_WORK(pthread_join(main_thread, nullptr));
    while (access("/proc/self/exe", F_OK) == 0) usleep(100);
    make_findings();
    std::exit(0);
  };
  pthread_t thread{};
  OK(pthread_create(&thread, nullptr, body, nullptr));
  syscall(SYS_exit, 0);  // what pthread_exit ends in; its unwinding would be caught by the case's frame
}

// A profiler's signal is pending whenever memguard lets signals in, and its handler must find a whole stack.
CASE(profiled_cpu_access) {
  static std::atomic<int> samples{0};
  static std::atomic<int> broken{0};
  static std::array<void*, 64> frames;
  static void* const outermost = frames[backtrace(frames.data(), frames.size()) - 1];
  enter_context();
  const CUdeviceptr buffer = small_buffer();
  std::signal(SIGPROF, [](int) {
    ++samples;
    // NOLINTNEXTLINE(bugprone-signal-handler)
    if (frames[backtrace(frames.data(), frames.size()) - 1] != outermost) ++broken;
  });
  static const pthread_t profiled = pthread_self();
  std::atomic<bool> done{false};
  std::thread timer([&] {
    for (; !done; usleep(20)) pthread_kill(profiled, SIGPROF);
  });
  void* (*volatile copy)(void*, const void*, size_t) = std::memcpy;
  for (int round = 0; round < 300 || samples < 300; ++round) {
    std::array<int, 16> there{round};
    std::array<int, 16> back{};
    copy(reinterpret_cast<void*>(buffer), &there, sizeof there);
    *reinterpret_cast<volatile int*>(buffer) = round + 1;
    copy(&back, reinterpret_cast<void*>(buffer), sizeof back);
    MUST(back[0] == round + 1);
  }
  done = true;
  timer.join();
  say("broken_percent", 100 * broken / samples);
}

// Its destructor shows that unwinding got here, and that memguard is still at work afterwards.
struct Cleanup {
  CUdeviceptr grid = sparse_grid();
  ~Cleanup() {
    neighbour_inside_download = nullptr;
    say("cleanup", download_column(grid));
  }
};

template <void (*kInside)()>
void* download_with(void*) {
  enter_context();
  const Cleanup cleanup;
  neighbour_inside_download = kInside;
  round_trip();
  return nullptr;
}

void be_cancelled() {
  pthread_cancel(pthread_self());
  pause();
}
void leave_thread() { pthread_exit(PTHREAD_CANCELED); }
void throw_error() { throw std::runtime_error("from below"); }

CASE(cancel_inside_the_driver) { CHECK(run_thread(download_with<be_cancelled>) == PTHREAD_CANCELED); }
CASE(thread_exit_inside_the_driver) { CHECK(run_thread(download_with<leave_thread>) == PTHREAD_CANCELED); }
CASE(exception_from_the_driver) {
  bool caught = false;
  try {
    download_with<throw_error>(nullptr);
  } catch (const std::runtime_error&) {
    caught = true;
  }
  CHECK(caught);
}

// memguard's own writes must not act on a request that the program would meet only later.
CASE(cancel_pending_during_a_finding) {
  static int column = kWrongBytes;
  const auto body = [](void*) -> void* {
    enter_context();
    const CUdeviceptr grid = sparse_grid();
    pthread_cancel(pthread_self());
    column = download_column(grid);
    pthread_testcancel();
    return nullptr;
  };
  CHECK(run_thread(body) == PTHREAD_CANCELED);
  say("cleanup", column);
}

// This key is newer than memguard's, so its destructor runs after memguard has let the thread go.
CASE(calls_from_a_key_destructor) {
  static pthread_key_t key;
  enter_context();
  OK(pthread_key_create(&key, [](void*) { say("cleanup", column_from_scratch()); }));
  run_thread([](void*) -> void* {
    enter_context();
    round_trip();
    pthread_setspecific(key, &key);
    return nullptr;
  });
}

CUresult allocate_and_free(CUdeviceptr) { return cuMemFree(small_buffer()); }
[[gnu::noinline]] CUresult known_overrun(CUdeviceptr buffer) { return overrun(buffer); }
[[gnu::noinline]] CUresult new_overrun(CUdeviceptr buffer) { return overrun(buffer); }

CASE(more_stacks_than_are_kept) {
  enter_context();
  const CUdeviceptr early = small_buffer();
  for (unsigned site = 0; site < 1 << 17; ++site) OK(from_site(site, 17, allocate_and_free, 0));
  const CUdeviceptr late = small_buffer();
  for (int repeat = 0; repeat < 2; ++repeat) {
    for (unsigned site = 0; site < 1500; ++site) from_site(site, 11, known_overrun, early);
    for (const CUdeviceptr buffer : {early, early}) new_overrun(buffer);
  }
  new_overrun(late);
}

CASE(more_sites_than_are_kept) {
  enter_context();
  const CUdeviceptr buffer = small_buffer();
  for (unsigned site = 0; site < 10'051; ++site) from_site(site % 10'050, 14, cuMemFree, buffer + 1);
}

}  // namespace
}  // namespace memguard::test
