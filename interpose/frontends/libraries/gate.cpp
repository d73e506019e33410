#include "interpose/frontends/libraries/gate.h"

#include <utility>

namespace memguard::libraries {
namespace {

constexpr size_t kStubBytes = 16;
constexpr size_t kFirstLookup = 1 + kMostVersions;
static_assert(kFirstLookup + kMostLibraries <= alignof(Gate) && offsetof(Gate, entry) == 0);

#if defined(__x86_64__)
constexpr size_t kRegisterWords = 6;
#else
constexpr size_t kRegisterWords = 8;
#endif

template <size_t>
using Word = uint64_t;

// A function minds no arguments beyond its own.
template <size_t... kIndex>
Status call_with(void* function, const uint64_t* words, std::index_sequence<kIndex...>) {
  return reinterpret_cast<Status (*)(Word<kIndex>...)>(function)(words[kIndex]...);
}

}  // namespace

Status Invocation::forward() const {
  return call_with(target.function.load(), words.data(), std::make_index_sequence<kMostWords>());
}

void* wrap_lookup(EntryPoint& entry, void* answer) {
  if (!family_of(entry.linked).holds(answer)) return answer;
  auto& gate = reinterpret_cast<Gate&>(entry);
  for (size_t i = 0; i < kMostLibraries; ++i) {
    void* known = nullptr;
    if (!gate.looked_up[i].compare_exchange_strong(known, answer) && known != answer) continue;
    pin(answer);
    return pointer_to(address_of(entry.exported) + (kFirstLookup + i) * kStubBytes);
  }
  return answer;
}

extern "C" [[gnu::visibility("hidden"), gnu::used]] Status memguard_enter_gate(Address gate_and_way,
                                                                               Address caller,
                                                                               const uint64_t* in_registers,
                                                                               const uint64_t* on_stack) {
  t_caller = caller;
  const size_t way = gate_and_way % alignof(Gate);
  const Gate& gate = *static_cast<const Gate*>(pointer_to(gate_and_way - way));
  const Route& route = gate.entry.linked;
  Arrival arrival{&route, nullptr, caller};
  if (way >= kFirstLookup) {
    arrival = {.route = &route, .function = gate.looked_up[way - kFirstLookup]};
  } else if (way != 0) {
    arrival.version = family_of(route).versions[way - 1];
  }
  Target spare;
  const Target& target = target_of(arrival, spare);
  if (target.function.load() == nullptr) return route.library->absent_status;

  Invocation invocation{target.is_amds ? gate.entry.looked_up : route,
                        *static_cast<const Signature*>(gate.entry.thunks), gate.variant, target};
  for (size_t i = 0; i < invocation.signature.words; ++i)
    invocation.words[i] = i < kRegisterWords ? in_registers[i] : on_stack[i - kRegisterWords];
  return invocation.signature.handler(invocation);
}

}  // namespace memguard::libraries

// Every stub jumps here, with the program's arguments and return address in place.
asm(R"(
  .pushsection .text
  .balign 16
  .globl memguard_gateway
  .hidden memguard_gateway
  .type memguard_gateway, %function
memguard_gateway:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  sub $56, %rsp
  .cfi_adjust_cfa_offset 56
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  mov %rdx, 16(%rsp)
  mov %rcx, 24(%rsp)
  mov %r8, 32(%rsp)
  mov %r9, 40(%rsp)
  mov %r11, %rdi
  mov 56(%rsp), %rsi
  mov %rsp, %rdx
  lea 64(%rsp), %rcx
  call memguard_enter_gate
  add $56, %rsp
  .cfi_adjust_cfa_offset -56
  ret
)"
#else
    R"(
  stp x29, x30, [sp, -80]!
  .cfi_adjust_cfa_offset 80
  .cfi_offset x29, -80
  .cfi_offset x30, -72
  mov x29, sp
  stp x0, x1, [sp, 16]
  stp x2, x3, [sp, 32]
  stp x4, x5, [sp, 48]
  stp x6, x7, [sp, 64]
  mov x0, x9
  mov x1, x30
  add x2, sp, 16
  add x3, sp, 80
  bl memguard_enter_gate
  ldp x29, x30, [sp], 80
  .cfi_adjust_cfa_offset -80
  .cfi_restore x29
  .cfi_restore x30
  ret
)"
#endif
    R"(
  .cfi_endproc
  .size memguard_gateway, . - memguard_gateway
  .popsection
)");
