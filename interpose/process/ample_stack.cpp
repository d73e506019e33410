#include "interpose/process/ample_stack.h"

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <cstddef>
#include <exception>
#include <new>

// Not swapcontext(), which makes AddressSanitizer warn and takes kilobytes of the caller's stack.
extern "C" [[gnu::visibility("hidden")]] void memguard_call_on_stack(void* argument, void (*function)(void*),
                                                                     void* top);

asm(R"(
  .pushsection .text
  .balign 16
  .globl memguard_call_on_stack
  .hidden memguard_call_on_stack
  .type memguard_call_on_stack, %function
memguard_call_on_stack:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  .cfi_undefined rip
  push %rbp
  mov %rsp, %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  ret
)"
#else
    R"(
  .cfi_undefined x30
  stp x29, x30, [sp, -16]!
  mov x29, sp
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], 16
  ret
)"
#endif
    R"(
  .cfi_endproc
  .size memguard_call_on_stack, . - memguard_call_on_stack
  .popsection
)");

namespace memguard {

void on_ample_stack(FunctionRef<void()> work) {
  constexpr size_t kSize = size_t{2} << 20;
  constexpr size_t kGuard = size_t{64} << 10;
  void* stack = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack, kGuard, PROT_NONE);

  struct Job {
    FunctionRef<void()> work;
    std::exception_ptr error;
  } job{work};
  const auto run = [](void* data) {
    auto& state = *static_cast<Job*>(data);
    try {
      state.work();
    } catch (const std::exception&) {
      state.error = std::current_exception();
    }
  };
  // A collector's or a profiler's handler would be lost on a stack that it does not know.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  memguard_call_on_stack(&job, run, static_cast<char*>(stack) + kSize);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  munmap(stack, kSize);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace memguard
