// Unusual threads and stacks. This program links the neighbour, and so can run code inside a driver call.
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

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

}  // namespace
}  // namespace memguard::test
