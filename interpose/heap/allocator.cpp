// malloc and its kin.
#include "interpose/heap/allocator.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "interpose/heap/heap_blocks.h"
#include "interpose/util/errno_keeper.h"

namespace memguard::heap {
namespace {

struct Next {
  void* (*malloc)(size_t);
  void* (*calloc)(size_t, size_t);
  void* (*realloc)(void*, size_t);
  void* (*memalign)(size_t, size_t);
  void* (*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void**, size_t, size_t);
  void* (*valloc)(size_t);
  void (*free)(void*);
  size_t (*malloc_usable_size)(void*);
  // jemalloc's, which are also given blocks of malloc's.
  void (*dallocx)(void*, int);
  void (*sdallocx)(void*, size_t, int);
  void* (*rallocx)(void*, size_t, int);
  size_t (*xallocx)(void*, size_t, size_t, int);
};
constinit Next g_next{};

enum class Stage : uint8_t { new_process, starting, forwarding, recording };
constinit std::atomic<Stage> g_stage{Stage::new_process};

// For what the loader allocates while it looks for the allocator. It is never reused, and so stays zero.
alignas(16) constinit std::array<std::byte, 16 * kKiB> g_early{};
constinit std::atomic<size_t> g_early_used{0};

void* allocate_early(size_t size) {
  const size_t rounded = (std::min(size, g_early.size()) + 16) & ~size_t{15};
  const size_t offset = g_early_used.fetch_add(rounded);
  return offset + rounded <= g_early.size() ? &g_early[offset] : nullptr;
}
Range early_bytes() { return Range::of(address_of(g_early.data()), g_early.size()); }

[[gnu::noinline]] void look_up() {
  const ErrnoKeeper errno_keeper;
#define LOOK_UP(name) g_next.name = reinterpret_cast<decltype(g_next.name)>(dlsym(RTLD_NEXT, #name))
  LOOK_UP(malloc);
  LOOK_UP(calloc);
  LOOK_UP(realloc);
  LOOK_UP(memalign);
  LOOK_UP(aligned_alloc);
  LOOK_UP(posix_memalign);
  LOOK_UP(valloc);
  LOOK_UP(free);
  LOOK_UP(malloc_usable_size);
  LOOK_UP(dallocx);
  LOOK_UP(sdallocx);
  LOOK_UP(rallocx);
  LOOK_UP(xallocx);
#undef LOOK_UP
  const bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != nullptr;
  dlerror();
  g_stage = sanitized ? Stage::forwarding : Stage::recording;
}

// The kernel reads the new mask before it finds that the request is invalid.
[[gnu::noinline]] bool is_readable(Address page) {
  const ErrnoKeeper errno_keeper;
  return syscall(SYS_rt_sigprocmask, -1L, page, nullptr, sizeof(uint64_t)) != 0 && errno == EINVAL;
}

// Follows the frame pointers through this page of the stack and the next. Code that keeps none has anything
// in their place, and the stack may be a fiber's, whose end nothing tells.
[[gnu::always_inline]] inline Callers callers() {
  constexpr Size kPage = 4096;
  static constinit thread_local std::array<Address, 8> readable
      __attribute__((tls_model("initial-exec"))) = {};
  Callers found{};
  Address frame = address_of(__builtin_frame_address(0));
  const Address next_page = (frame / kPage + 1) * kPage;
  for (Address& caller : found) {
    const auto* words = static_cast<const Address*>(pointer_to(frame));
    caller = words[1];
    if (words[0] <= frame || words[0] % 16 != 0 || words[0] >= next_page + kPage) break;
    frame = words[0];
    Address& known = readable[next_page / kPage % readable.size()];
    if (frame < next_page || known == next_page) continue;
    if (!is_readable(next_page)) break;
    known = next_page;
  }
  return found;
}

[[gnu::always_inline]] inline void* made(void* block, size_t size) {
  if (block != nullptr && may_record()) add(Range::of(address_of(block), size), callers());
  return block;
}

// The old block is not held back, since only the allocator can grow one in place.
template <class Resize>
[[gnu::always_inline]] inline void* resized(void* block, size_t size, const Resize& resize) {
  if (!may_record()) return resize();
  const Callers from = callers();
  const std::optional<Block> old = block != nullptr ? remove(address_of(block), from[0]) : std::nullopt;
  void* moved = resize();
  if (moved != nullptr) add(Range::of(address_of(moved), size), from);
  if (moved == nullptr && size != 0 && old) add(old->bytes, old->made);
  return moved;
}

void forget(void* block) {
  if (start() && may_record()) remove(address_of(block), 0);
}

bool is_recording() {
  // Through the loader's tables, as the program's own calls go.
  void* (*volatile allocate)(size_t) = std::malloc;
  void* probe = allocate(1);
  Block block;
  const bool recorded = find(address_of(probe), block);
  std::free(probe);
  return recorded;
}

}  // namespace

bool start() {
  Stage stage = g_stage.load(std::memory_order_acquire);
  if (stage == Stage::new_process && g_stage.compare_exchange_strong(stage, Stage::starting)) look_up();
  return g_stage.load(std::memory_order_acquire) != Stage::starting;
}

bool may_record() { return g_stage.load(std::memory_order_relaxed) == Stage::recording; }

[[gnu::visibility("default")]] extern const Interface kInterface asm(MEMGUARD_HEAP_INTERFACE);
constinit const Interface kInterface{is_recording, find, listen};

void* wrap_malloc(size_t size) MEMGUARD_EXPORTED_AS(malloc);
void* wrap_calloc(size_t count, size_t size) MEMGUARD_EXPORTED_AS(calloc);
void* wrap_realloc(void* block, size_t size) MEMGUARD_EXPORTED_AS(realloc);
void* wrap_memalign(size_t alignment, size_t size) MEMGUARD_EXPORTED_AS(memalign);
void* wrap_aligned_alloc(size_t alignment, size_t size) MEMGUARD_EXPORTED_AS(aligned_alloc);
int wrap_posix_memalign(void** block, size_t alignment, size_t size) MEMGUARD_EXPORTED_AS(posix_memalign);
void* wrap_valloc(size_t size) MEMGUARD_EXPORTED_AS(valloc);
void wrap_free(void* block) MEMGUARD_EXPORTED_AS(free);
size_t wrap_usable_size(void* block) MEMGUARD_EXPORTED_AS(malloc_usable_size);

// Beside a sanitizer these leave no frame: LeakSanitizer knows the loader's own blocks by their caller.
void* wrap_malloc(size_t size) {
  if (!start()) return allocate_early(size);
  if (!may_record()) return g_next.malloc(size);
  return made(g_next.malloc(size), size);
}

void* wrap_calloc(size_t count, size_t size) {
  const Size bytes = (Checked(count) * size).saturated();
  if (!start()) return allocate_early(bytes);
  if (!may_record()) return g_next.calloc(count, size);
  return made(g_next.calloc(count, size), bytes);
}

void* wrap_realloc(void* block, size_t size) {
  const bool early = early_bytes().contains(address_of(block));
  if (start() && !early) return resized(block, size, [&] { return g_next.realloc(block, size); });
  void* moved = wrap_malloc(size);
  if (moved != nullptr && early)
    std::memmove(moved, block, std::min<Size>(size, early_bytes().end - address_of(block)));
  return moved;
}

void* wrap_memalign(size_t alignment, size_t size) {
  return start() ? made(g_next.memalign(alignment, size), size) : nullptr;
}

void* wrap_aligned_alloc(size_t alignment, size_t size) {
  return start() ? made(g_next.aligned_alloc(alignment, size), size) : nullptr;
}

int wrap_posix_memalign(void** block, size_t alignment, size_t size) {
  const int error = start() ? g_next.posix_memalign(block, alignment, size) : ENOMEM;
  if (error == 0) made(*block, size);
  return error;
}

void* wrap_valloc(size_t size) { return start() ? made(g_next.valloc(size), size) : nullptr; }

void wrap_free(void* block) {
  if (block == nullptr || early_bytes().contains(address_of(block)) || !start()) return;
  may_record() ? retire(block, callers(), g_next.free) : g_next.free(block);
}

size_t wrap_usable_size(void* block) {
  if (!start() || early_bytes().contains(address_of(block))) return 0;
  const size_t size = g_next.malloc_usable_size(block);
  if (block != nullptr && may_record()) widen(Range::of(address_of(block), size));
  return size;
}

// Some libraries call these whenever the symbol is there, so they must work without jemalloc too.
void wrap_dallocx(void* block, int flags) MEMGUARD_EXPORTED_AS(dallocx);
void wrap_sdallocx(void* block, size_t size, int flags) MEMGUARD_EXPORTED_AS(sdallocx);
void* wrap_rallocx(void* block, size_t size, int flags) MEMGUARD_EXPORTED_AS(rallocx);
size_t wrap_xallocx(void* block, size_t size, size_t extra, int flags) MEMGUARD_EXPORTED_AS(xallocx);

void wrap_dallocx(void* block, int flags) {
  forget(block);
  g_next.dallocx != nullptr ? g_next.dallocx(block, flags) : std::free(block);
}

void wrap_sdallocx(void* block, size_t size, int flags) {
  forget(block);
  g_next.sdallocx != nullptr ? g_next.sdallocx(block, size, flags) : std::free(block);
}

void* wrap_rallocx(void* block, size_t size, int flags) {
  forget(block);
  return g_next.rallocx != nullptr ? g_next.rallocx(block, size, flags) : std::realloc(block, size);
}

size_t wrap_xallocx(void* block, size_t size, size_t extra, int flags) {
  forget(block);
  return g_next.xallocx != nullptr ? g_next.xallocx(block, size, extra, flags)
                                   : g_next.malloc_usable_size(block);
}

}  // namespace memguard::heap
