// new and delete. jemalloc and tcmalloc have their own, which never call malloc, so these do what the C++
// library's do. Any other library's are left to do their work.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "interpose/heap/allocator.h"

namespace memguard::heap {
namespace {

bool may_replace_next() {
  Dl_info allocator{};
  Dl_info operators{};
  if (!start() || !may_record()) return false;
  void* next = dlsym(RTLD_NEXT, "_Znwm");
  if (next == nullptr) dlerror();
  return next == nullptr || dladdr(next, &operators) == 0 ||
         std::strstr(operators.dli_fname, "libstdc++") != nullptr ||
         std::strstr(operators.dli_fname, "libc++") != nullptr ||
         (dladdr(dlsym(RTLD_NEXT, "malloc"), &allocator) != 0 && allocator.dli_fbase == operators.dli_fbase);
}

bool replaces_next() {
  static constinit std::atomic<int> answer{-1};
  if (answer.load(std::memory_order_relaxed) < 0) answer = may_replace_next() ? 1 : 0;
  return answer.load(std::memory_order_relaxed) != 0;
}

// A later first lookup might wait for the loader's lock.
[[gnu::constructor]] void look_up_early() { replaces_next(); }

// Python loads the C++ library for its modules alone, where RTLD_NEXT does not look.
void* next_function(std::atomic<void*>& known, const char* symbol) {
  if (known.load(std::memory_order_relaxed) == nullptr) known = dlsym(RTLD_NEXT, symbol);
  for (const char* name : {"libstdc++.so.6", "libc++.so.1"}) {
    if (known != nullptr) break;
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) known = dlsym(library, symbol);
  }
  if (known == nullptr) std::abort();
  return known;
}

void* allocate_aligned(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  return posix_memalign(&block, std::max(static_cast<size_t>(alignment), sizeof(void*)), size) == 0 ? block
                                                                                                    : nullptr;
}

}  // namespace

using Alignment = std::align_val_t;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists
#define NEXT(symbol) reinterpret_cast<decltype(&wrap##symbol)>(next_function(next, #symbol))
// What fails goes to the next function too, which calls the new-handler and throws.
#define NEW(symbol, parameters, arguments, own)               \
  void* wrap##symbol parameters MEMGUARD_EXPORTED_AS(symbol); \
  void* wrap##symbol parameters {                             \
    static constinit std::atomic<void*> next{nullptr};        \
    void* block = replaces_next() ? own : nullptr;            \
    return block != nullptr ? block : NEXT(symbol) arguments; \
  }
#define DELETE(symbol, parameters, arguments, own)           \
  void wrap##symbol parameters MEMGUARD_EXPORTED_AS(symbol); \
  void wrap##symbol parameters {                             \
    static constinit std::atomic<void*> next{nullptr};       \
    replaces_next() ? own : NEXT(symbol) arguments;          \
  }
// NOLINTEND(bugprone-macro-parentheses)

// The other forms call the plain ones, which the program may have replaced.
NEW(_Znwm, (size_t size), (size), std::malloc(size))
NEW(_Znam, (size_t size), (size), wrap_Znwm(size))
NEW(_ZnwmSt11align_val_t, (size_t size, Alignment to), (size, to), allocate_aligned(size, to))
NEW(_ZnamSt11align_val_t, (size_t size, Alignment to), (size, to), wrap_ZnwmSt11align_val_t(size, to))
DELETE(_ZdlPv, (void* block), (block), std::free(block))
DELETE(_ZdaPv, (void* block), (block), wrap_ZdlPv(block))
DELETE(_ZdlPvm, (void* block, size_t size), (block, size), wrap_ZdlPv(block))
DELETE(_ZdaPvm, (void* block, size_t size), (block, size), wrap_ZdaPv(block))
DELETE(_ZdlPvSt11align_val_t, (void* block, Alignment to), (block, to), std::free(block))
DELETE(_ZdaPvSt11align_val_t, (void* block, Alignment to), (block, to), wrap_ZdlPvSt11align_val_t(block, to))
DELETE(_ZdlPvmSt11align_val_t, (void* block, size_t size, Alignment to), (block, size, to),
       wrap_ZdlPvSt11align_val_t(block, to))
DELETE(_ZdaPvmSt11align_val_t, (void* block, size_t size, Alignment to), (block, size, to),
       wrap_ZdaPvSt11align_val_t(block, to))

}  // namespace memguard::heap
