// The dlsym hook. The CUDA runtime imports no driver symbol, so this is the only way to see its calls.
#include <dlfcn.h>
#include <gnu/lib-names.h>

#include "interpose/attach/entry_point.h"

namespace memguard {
namespace {

using Dlsym = void* (*)(void*, const char*);

#if defined(__x86_64__)
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#endif

std::atomic<Dlsym> g_plain{nullptr};
std::atomic<Dlsym> g_next{nullptr};

// Another preload's hook, or else the C library's.
Dlsym next_dlsym() {
  if (g_next.load() == nullptr) g_next.store(reinterpret_cast<Dlsym>(plain_dlsym(RTLD_NEXT, "dlsym")));
  return g_next.load();
}

// A program that probes for a vendor must not find the wrapper of a library that is not there.
// The failing lookup leaves the error for dlerror(). Before glibc 2.24, one with RTLD_NEXT leaves none.
void* answer_absent(void*, const char* symbol) {
  void* answer = plain_dlsym(RTLD_NEXT, symbol);
  return answer != nullptr ? answer : plain_dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

// Whether the global scope would have the name without memguard. A library that some plugin has loaded for
// itself is not every caller's to find.
bool is_present(const EntryPoint& entry) {
  const Route& route = entry.linked;
  const bool comes_before =
      route.library->wrap_lookup == nullptr && plain_dlsym(RTLD_DEFAULT, route.symbol) != entry.exported;
  return comes_before || plain_dlsym(RTLD_NEXT, route.symbol) != nullptr;
}

void* answer_from_handle(void* handle, const char* symbol) {
  void* answer = next_dlsym()(handle, symbol);
  if (answer == nullptr) return nullptr;
  EntryPoint& entry = *entry_point_named(symbol);
  if (answer == entry.exported) return is_present(entry) ? answer : answer_absent(handle, symbol);
  if (const auto wrap = entry.linked.library->wrap_lookup) return wrap(entry, answer);
  // Only the vendor's function has the ABI that the wrapper assumes; another library may use the name for
  // anything.
  void* genuine = entry.linked.library->find(symbol);
  const bool vendors = genuine != nullptr && genuine == plain_dlsym(handle, symbol);
  if (vendors) answer = wrapper_for(entry, answer);
  dlerror();
  return answer;
}

void* answer_to_lookup(void* handle, const char* symbol) {
  void* answer = lookup_named(symbol)->wrap(handle, next_dlsym()(handle, symbol));
  if (answer != nullptr) dlerror();
  return answer;
}

// RTLD_DEFAULT goes on from the global scope to the libraries that the caller needs. The hook jumps here, so
// the return address is the caller's.
void* answer_from_callers_libraries(void*, const char* symbol) {
  Dl_info place{};
  void* caller = dladdr(__builtin_return_address(0), &place) != 0
                     ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                     : nullptr;
  void* answer = caller != nullptr ? answer_from_handle(caller, symbol) : nullptr;
  if (caller != nullptr) dlclose(caller);
  return answer != nullptr ? answer : answer_absent(nullptr, symbol);
}

}  // namespace

void* plain_dlsym(void* handle, const char* symbol) {
  if (g_plain.load() == nullptr)
    g_plain.store(reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc)));
  void* answer = g_plain.load()(handle, symbol);
  asm volatile("" ::: "memory");  // no tail call: RTLD_NEXT must count from this library
  return answer;
}

// Chooses the function that the hook jumps to.
extern "C" [[gnu::visibility("hidden"), gnu::used]] Dlsym memguard_choose_dlsym(void* handle,
                                                                                const char* symbol) {
  const EntryPoint* entry = entry_point_named(symbol);
  const bool of_library = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
  if (entry == nullptr)
    return of_library && lookup_named(symbol) != nullptr ? answer_to_lookup : next_dlsym();
  if (of_library) return answer_from_handle;
  if (handle == RTLD_DEFAULT) return is_present(*entry) ? next_dlsym() : answer_from_callers_libraries;
  return entry->linked.resolve() != nullptr ? next_dlsym() : answer_absent;
}

}  // namespace memguard

// dlsym takes its caller from the return address, to resolve RTLD_NEXT and RTLD_DEFAULT. So the hook must
// jump to it with the caller's return address in place, which C++ cannot promise.
asm(R"(
  .pushsection .text
  .balign 16
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call memguard_choose_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
)"
#else
    R"(
  hint 34
  stp x29, x30, [sp, -32]!
  .cfi_adjust_cfa_offset 32
  .cfi_offset x30, -24
  stp x0, x1, [sp, 16]
  bl memguard_choose_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_adjust_cfa_offset -32
  .cfi_restore x30
  br x16
)"
#endif
    R"(
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
