// Makes each row of entries.inc an export for every version of cuBLAS, and an answer to dlsym.
#include "interpose/frontends/cublas/handlers.h"
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cublas {
namespace {

// As in exports.map.
constexpr std::array<const char*, 3> kVersions = {"libcublas.so.11", "libcublas.so.12", "libcublas.so.13"};
// With more libraries than this in a process, dlsym gives the others' functions unwrapped.
constexpr size_t kMostLibraries = 3;

// The functions that callers of dlsym have found for one entry point, each with a wrapper that leads to it.
struct Lookups {
  EntryPoint* entry;
  const void* wrappers;  // kMostLibraries pointers to functions
  std::array<std::atomic<void*>, kMostLibraries> functions{};
};

}  // namespace

// The linker makes these around the section that CUBLAS_ENTRY fills.
extern "C" [[gnu::visibility("hidden")]] void* const __start_memguard_cublas[];
extern "C" [[gnu::visibility("hidden")]] void* const __stop_memguard_cublas[];

namespace {

void* wrap_lookup(EntryPoint& entry, void* answer) {
  if (!is_vendors(answer)) return answer;
  for (void* row : std::span(__start_memguard_cublas, __stop_memguard_cublas)) {
    Lookups& lookups = *static_cast<Lookups*>(row);
    for (size_t i = 0; i < kMostLibraries && lookups.entry == &entry; ++i) {
      void* known = nullptr;
      if (!lookups.functions[i].compare_exchange_strong(known, answer) && known != answer) continue;
      pin(answer);
      return static_cast<void* const*>(lookups.wrappers)[i];
    }
  }
  return answer;
}

constinit Library g_library{"libcublas.so", kNotInitialized,
                            [](Runtime& runtime) -> Backend& { return cuda::g_library.backend(runtime); },
                            wrap_lookup};

template <auto kTranslate>
struct Wrappers;

template <class Call, class... Args, Call (*kTranslate)(Args...)>
struct Wrappers<kTranslate> {
  using Table = std::array<Status (*)(Args...), 3>;

  [[gnu::noinline]] static Status enter(const Arrival& arrival, Args... args) {
    const auto function = reinterpret_cast<Status (*)(Args...)>(function_for(arrival));
    if (function == nullptr) return kNotInitialized;
    return guard(arrival, kTranslate(args...), [&] { return function(args...); });
  }

  // It is inlined into the function that the export jumps to, and so sees the program's return address.
  [[gnu::always_inline]] static Status unversioned(const Route& route, Args... args) {
    return enter({&route, nullptr, address_of(__builtin_return_address(0))}, args...);
  }
  template <EntryPoint* kEntry, size_t kIndex>
  static Status versioned(Args... args) {
    return enter({&kEntry->linked, kVersions[kIndex], address_of(__builtin_return_address(0))}, args...);
  }
  template <Lookups* kLookups, size_t kIndex>
  static Status looked_up(Args... args) {
    return enter({.route = &kLookups->entry->looked_up, .function = kLookups->functions[kIndex]}, args...);
  }

  template <EntryPoint* kEntry>
  static constexpr Table kForVersions = {versioned<kEntry, 0>, versioned<kEntry, 1>, versioned<kEntry, 2>};
  template <Lookups* kLookups>
  static constexpr Table kForLookups = {looked_up<kLookups, 0>, looked_up<kLookups, 1>,
                                        looked_up<kLookups, 2>};
};

}  // namespace

// clang-format off
#define VERSIONED_EXPORT(symbol, major, offset)                                                              \
  ".pushsection .text\n .balign 16\n .globl _" #symbol "_" #major "\n .type _" #symbol "_" #major ", %function\n" \
  "_" #symbol "_" #major ":\n" MEMGUARD_JUMP_THROUGH("memguard_versions_" #symbol "+" #offset)               \
  ".size _" #symbol "_" #major ", . - _" #symbol "_" #major "\n"                                             \
  ".symver _" #symbol "_" #major ", " #symbol "@libcublas.so." #major "\n .popsection\n"

#define CUBLAS_ENTRY(symbol, ...)                                                                            \
  MEMGUARD_ENTRY(g_library, symbol, Wrappers<__VA_ARGS__>::unversioned);                                     \
  [[gnu::used]] static constinit auto versions_##symbol asm("memguard_versions_" #symbol) =                  \
      Wrappers<__VA_ARGS__>::kForVersions<&memguard_entry_##symbol>;                                         \
  [[gnu::used]] static constinit Lookups lookups_##symbol asm("memguard_lookups_" #symbol) = {               \
      &memguard_entry_##symbol, &Wrappers<__VA_ARGS__>::kForLookups<&lookups_##symbol>};                     \
  asm(VERSIONED_EXPORT(symbol, 11, 0) VERSIONED_EXPORT(symbol, 12, 8) VERSIONED_EXPORT(symbol, 13, 16)       \
      ".pushsection memguard_cublas, \"aw\"\n .balign 8\n .quad memguard_lookups_" #symbol "\n .popsection")
// clang-format on

#include "interpose/frontends/cublas/entries.inc"

}  // namespace memguard::cublas
