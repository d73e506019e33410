// Wrapped entry points. A row made with MEMGUARD_ENTRY gives the export, and the answer to dlsym and its
// like.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "analysis/core/address.h"

namespace memguard {

struct Backend;
class Runtime;
struct EntryPoint;

// A vendor's library, which memguard never links and never loads.
struct Library {
  std::string_view file_prefix;
  Status absent_status;           // for a call that reaches a wrapper with no library behind it
  Backend& (*backend)(Runtime&);  // judges this library's calls
  // For a library that a process may hold several of: what to hand to a caller who found `answer` in one.
  void* (*wrap_lookup)(EntryPoint&, void* answer) = nullptr;
  std::atomic<void*> handle{nullptr};

  // The library's own definition, even if it was loaded RTLD_LOCAL; null if it or the symbol is absent.
  void* find(const char* symbol);
  // Finds every wrapped function now. A later lookup would clear the program's dlerror(), and wait for the
  // loader's lock, which a constructor that waits for this thread may hold.
  void resolve_routes();

  std::atomic<bool> routes_resolved{false};
};

// One way into an entry point, and the function that it leads to. Handlers forward by calling it.
struct Route {
  const char* symbol;
  std::string_view name;  // without ABI suffixes
  bool per_thread;        // the default stream is the thread's own
  Library* library;
  mutable std::atomic<void*> real{nullptr};

  constexpr Route(const char* full_name, Library& owner)
      : symbol(full_name), name(full_name), library(&owner) {
    per_thread = name.ends_with("_ptds") || name.ends_with("_ptsz") || name.ends_with("_spt");
    name = name.substr(0, name.find('_'));
  }

  // The arguments must have the entry point's own types.
  template <class... Args>
  [[gnu::always_inline]] Status operator()(Args... args) const {
    void* function = real.load(std::memory_order_acquire);
    if (function == nullptr && (function = resolve()) == nullptr) [[unlikely]] {
      return library->absent_status;
    }
    return reinterpret_cast<Status (*)(Args...)>(function)(args...);
  }

  // What a linked caller would have reached without memguard; null if nothing.
  void* resolve() const;
};

// A linked caller must go on to the next interposer, and a caller that asked the library must not, or an
// interposer that forwards through dlsym would be led back to itself. So each has a route of its own.
struct EntryPoint {
  Route linked;
  Route looked_up;
  const void* exported;  // the exported symbol
  const void* thunks;    // a Thunks
};

std::span<EntryPoint* const> all_entry_points();
EntryPoint* entry_point_named(const char* symbol);

// What to hand to a caller whose lookup of `entry` gave `answer`.
void* wrapper_for(EntryPoint& entry, void* answer);
// The same for a vendor's own resolver, which takes a name without suffixes and picks the variant itself.
// `genuine` is the library's address for it, which tells the ABI; an unknown one leaves the answer alone.
void* wrapper_for(Library& library, const char* name, void* genuine, void* answer);

// A name that memguard does not export, but has a say in when a program asks a library's handle for it.
struct Lookup {
  const char* symbol;
  void* (*wrap)(void* handle, void* answer);  // `answer` is the library's, and may be null
};
const Lookup* lookup_named(const char* symbol);

// The paths of the loaded libraries whose file names start so, in the order of loading.
std::vector<std::string> loaded_files(std::string_view prefix);
// Keeps the library that holds a function loaded for good.
void pin(void* function);

// The C library's dlsym, past every hook.
void* plain_dlsym(void* handle, const char* symbol);

// Set while the CPU has device pages open. They must close before any GPU call, and again after it, since
// another thread may have opened some meanwhile.
inline constinit std::atomic<void (*)()> g_around_gpu_call{nullptr};

[[gnu::always_inline]] inline void around_gpu_call() {
  if (void (*work)() = g_around_gpu_call.load(std::memory_order_acquire)) [[unlikely]] {
    work();
  }
}

// Where the thread's innermost wrapped call returns to.
inline constinit thread_local Address t_caller __attribute__((tls_model("initial-exec"))) = 0;

template <auto kHandler>
struct Hook;

template <class... Args, Status (*kHandler)(const Route&, Args...)>
struct Hook<kHandler> {
  using Thunks = std::array<Status (*)(Args...), 2>;

  template <EntryPoint* kEntry, Route EntryPoint::*kRoute>
  static Status thunk(Args... args) {
    t_caller = address_of(__builtin_return_address(0));
    around_gpu_call();
    const Status status = kHandler(kEntry->*kRoute, args...);
    around_gpu_call();
    return status;
  }
  template <EntryPoint* kEntry>
  static constexpr Thunks thunks() {
    return {thunk<kEntry, &EntryPoint::linked>, thunk<kEntry, &EntryPoint::looked_up>};
  }
  // Whether the handler takes what the vendor's header declares.
  template <class Result, class... Declared>
  static constexpr bool fits(Result (*)(Declared...)) {
    return sizeof(Result) == sizeof(Status) && std::is_same_v<void(Declared...), void(Args...)>;
  }
};

}  // namespace memguard

#define MEMGUARD_LOOKUP(symbol, ...)                                                                      \
  [[gnu::used, gnu::section("memguard_lookups")]] constinit ::memguard::Lookup memguard_lookup_##symbol { \
#symbol, __VA_ARGS__                                                                                  \
  }

#if defined(__x86_64__)
#define MEMGUARD_JUMP_THROUGH(slot) "endbr64\n jmp *" slot "(%rip)\n"
#elif defined(__aarch64__)
#define MEMGUARD_JUMP_THROUGH(slot) "hint 34\n adrp x16, " slot "\n ldr x16, [x16, :lo12:" slot "]\n br x16\n"
#else
#error "memguard needs x86-64 or AArch64"
#endif

// Exports `symbol` and lists it. The handler is a `Status(const Route&, arguments...)`.
// C++ cannot define a function from its type, so the export is one jump to a template that can. All of it is
// constant data, because dlsym may be called before any constructor has run.
// clang-format off
#define MEMGUARD_ENTRY(library, symbol, ...)                                                                 \
  extern "C" {                                                                                               \
  [[gnu::visibility("hidden")]] extern const char memguard_stub_##symbol[];                                  \
  [[gnu::visibility("hidden")]] extern ::memguard::EntryPoint memguard_entry_##symbol;                       \
  [[gnu::visibility("hidden"), gnu::used]] extern constinit const auto memguard_thunks_##symbol =            \
      ::memguard::Hook<__VA_ARGS__>::thunks<&memguard_entry_##symbol>();                                     \
  [[gnu::used]] constinit ::memguard::EntryPoint memguard_entry_##symbol{                                    \
      {#symbol, library}, {#symbol, library}, memguard_stub_##symbol, &memguard_thunks_##symbol};            \
  }                                                                                                          \
  asm(".pushsection .text\n .balign 16\n .globl " #symbol "\n .type " #symbol ", %function\n"                \
      ".globl memguard_stub_" #symbol "\n .hidden memguard_stub_" #symbol "\n"                               \
      #symbol ":\n memguard_stub_" #symbol ":\n" MEMGUARD_JUMP_THROUGH("memguard_thunks_" #symbol)           \
      ".size " #symbol ", . - " #symbol "\n .balign 16\n .popsection\n"                                       \
      ".pushsection memguard_entries, \"aw\"\n .balign 8\n .quad memguard_entry_" #symbol "\n .popsection")
// clang-format on
