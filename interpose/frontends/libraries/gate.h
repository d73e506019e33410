// The way into the libraries above the driver, which have hundreds of entry points. Every argument of theirs
// is an integer or a pointer, so one function takes them all as words, and an entry point is only data and a
// jump.
#pragma once

#include <array>

#include "interpose/frontends/libraries/routing.h"

namespace memguard::libraries {

inline constexpr size_t kMostWords = 24;
// With more libraries of one family than this in a process, dlsym gives the others' functions unwrapped.
inline constexpr size_t kMostLibraries = 3;

struct Invocation;

// What the entry points with the same parameters share. A front end derives its own from it.
struct Signature {
  Status (*handler)(const Invocation&) = nullptr;
  size_t words = 0;
};

struct Gate {
  EntryPoint entry;  // its `thunks` is the Signature, and its second route is for AMD's library
  int variant;       // the front end's to define
  std::array<std::atomic<void*>, kMostLibraries> looked_up{};
};

struct Invocation {
  const Route& route;
  const Signature& signature;
  int variant;
  const Target& target;
  std::array<uint64_t, kMostWords> words{};  // the upper half of an `int` is undefined

  // Call outside any Scope: the library makes driver calls, which their own wrappers must see.
  Status forward() const;

  // Calls one of the family's companions. False if it is missing or fails.
  template <class... Args>
  bool ask(size_t companion, Args... args) const {
    void* function = target.companions[companion].load(std::memory_order_relaxed);
    return function != nullptr && reinterpret_cast<Status (*)(Args...)>(function)(args...) == 0;
  }
};

// For Library::wrap_lookup.
void* wrap_lookup(EntryPoint& entry, void* answer);

}  // namespace memguard::libraries

// A gate has a stub of 16 bytes for each way in: the plain export, the family's versions, and dlsym's
// answers. Each hands on the gate's address plus its own number.
// clang-format off
#if defined(__x86_64__)
#define MEMGUARD_GATE_STUB(gate) "endbr64\n lea " gate "(%rip), %r11\n jmp memguard_gateway\n"
#else
#define MEMGUARD_GATE_STUB(gate) "hint 34\n adrp x9, " gate "\n add x9, x9, :lo12:" gate "\n b memguard_gateway\n"
#endif

#define MEMGUARD_EXPORT_STUB(name, symbol, way)                                                              \
  ".globl " name "\n .type " name ", %function\n .set " name ", memguard_stub_" #symbol " + 16 * " #way "\n"  \
  ".size " name ", 16\n"

#define MEMGUARD_GATE(family, amds, symbol, signature, variant)                                              \
  extern "C" {                                                                                               \
  [[gnu::visibility("hidden")]] extern const char memguard_stub_##symbol[];                                  \
  [[gnu::visibility("hidden"), gnu::used]] constinit ::memguard::libraries::Gate memguard_gate_##symbol{     \
      {{#symbol, family}, {#symbol, amds}, memguard_stub_##symbol,                                           \
       static_cast<const ::memguard::libraries::Signature*>(&(signature))}, variant};                        \
  }                                                                                                          \
  asm(".pushsection .text\n .balign 16\n .globl memguard_stub_" #symbol "\n .hidden memguard_stub_" #symbol "\n" \
      "memguard_stub_" #symbol ":\n .irp way, 0, 1, 2, 3, 4, 5, 6\n"                                         \
      MEMGUARD_GATE_STUB("memguard_gate_" #symbol "+\\way") ".balign 16\n .endr\n"                           \
      MEMGUARD_EXPORT_STUB(#symbol, symbol, 0) ".popsection\n"                                               \
      ".pushsection memguard_entries, \"aw\"\n .balign 8\n .quad memguard_gate_" #symbol "\n .popsection")

// Exports the symbol once more, with the family's version number `way`, counted from 1.
#define MEMGUARD_GATE_VERSION(symbol, way, version)                                                          \
  asm(MEMGUARD_EXPORT_STUB("_" #symbol "_" #way, symbol, way) ".symver _" #symbol "_" #way ", " #symbol "@" version)
// clang-format on
