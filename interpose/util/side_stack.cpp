#include "interpose/util/side_stack.h"

#include <sys/mman.h>

#include <array>
#include <atomic>

#include "analysis/core/address.h"
#include "interpose/util/errno_keeper.h"
#include "interpose/util/signals_blocked.h"

// Unlike swapcontext(), it leaves a frame that unwinders can cross, back to the faulting instruction.
extern "C" [[gnu::visibility("hidden")]] void memguard_call_on_stack(const void* argument,
                                                                     void (*function)(const void*),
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
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
  ret
)"
#else
    R"(
  stp x29, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .cfi_def_cfa_register x29
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], 16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  ret
)"
#endif
    R"(
  .cfi_endproc
  .size memguard_call_on_stack, . - memguard_call_on_stack
  .popsection
)");

namespace memguard {
namespace {

constexpr Size kStackSize = 4 * kMiB;
constexpr Size kGuardSize = 64 * kKiB;

constinit std::array<std::atomic<void*>, 16> g_spare{};

void* take_stack() {
  for (std::atomic<void*>& spare : g_spare) {
    if (void* stack = spare.exchange(nullptr)) return stack;
  }
  void* stack = mmap(nullptr, kStackSize, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return nullptr;
  mprotect(stack, kGuardSize, PROT_NONE);
  return stack;
}

void give_back(void* stack) {
  for (std::atomic<void*>& spare : g_spare) {
    void* empty = nullptr;
    if (spare.compare_exchange_strong(empty, stack)) return;
  }
  munmap(stack, kStackSize);
}

}  // namespace

void on_side_stack(FunctionRef<void()> work) {
  const ErrnoKeeper errno_keeper;
  // Once we have left the alternate stack, the kernel would put another signal's frame on top of ours.
  const SignalsBlocked blocked;
  void* stack = take_stack();
  if (stack == nullptr) return;
  const auto run = [](const void* argument) { (*static_cast<const FunctionRef<void()>*>(argument))(); };
  memguard_call_on_stack(&work, run, static_cast<char*>(stack) + kStackSize);
  give_back(stack);
}

}  // namespace memguard
