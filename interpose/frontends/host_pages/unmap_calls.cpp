// The C library's calls that take pages away from an address. Allocators, signal handlers and memguard itself
// make them, at any time from the loader's first steps on: so these never wait, allocate or look anything up.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "interpose/attach/entry_point.h"
#include "interpose/process/runtime.h"

namespace memguard {
namespace {

constexpr int kRemapKeepsAddresses = 4;  // MREMAP_DONTUNMAP, from Linux 5.7 on

// Until the constructor has run, the kernel is called directly.
void* plain_mmap(void* address, size_t size, int rights, int flags, int file, off_t offset) {
  return pointer_to(syscall(SYS_mmap, address, size, long{rights}, long{flags}, long{file}, offset));
}
int plain_munmap(void* address, size_t size) { return static_cast<int>(syscall(SYS_munmap, address, size)); }
void* plain_mremap(void* address, size_t size, size_t new_size, int flags, void* wanted) {
  return pointer_to(syscall(SYS_mremap, address, size, new_size, long{flags}, wanted));
}

constinit std::atomic g_mmap{plain_mmap};
constinit std::atomic g_mmap64{plain_mmap};
constinit std::atomic g_munmap{plain_munmap};
constinit std::atomic<void* (*)(void*, size_t, size_t, int, ...)> g_mremap{nullptr};

template <class Function>
void look_up(std::atomic<Function>& function, const char* symbol) {
  if (void* next = plain_dlsym(RTLD_NEXT, symbol)) function = reinterpret_cast<Function>(next);
}

[[gnu::constructor]] void look_up_early() {
  look_up(g_mmap, "mmap");
  look_up(g_mmap64, "mmap64");
  look_up(g_munmap, "munmap");
  look_up(g_mremap, "mremap");
}

// Made before the call, since another thread may register the same addresses as soon as it is over.
class Watch {
 public:
  explicit Watch(void* caller) : runtime_(Runtime::current()), caller_(address_of(caller)) {
    if (runtime_ != nullptr && !runtime_->table.may_be_registered({0, kLastAddress})) runtime_ = nullptr;
    if (runtime_ != nullptr) ticket_ = runtime_->table.ticket();
  }

  // The pages from `kept` bytes after the address on.
  void gone(void* address, Size size, Size kept = 0) const {
    if (runtime_ == nullptr || runtime_->options.level < Level::standard) return;
    const auto page = static_cast<Size>(getpagesize());
    const auto whole = [&](Size bytes) { return address_of(address) + (bytes + page - 1) / page * page; };
    const Range range{whole(kept), whole(size)};
    if (!range.empty() && runtime_->table.may_be_registered(range))
      runtime_->table.note_unmap({range, ticket_, caller_});
  }

 private:
  Runtime* runtime_;
  Address caller_;
  uint64_t ticket_ = 0;
};

void* map(decltype(&plain_mmap) next, void* caller, void* address, size_t size, int rights, int flags,
          int file, off_t offset) {
  if ((flags & MAP_FIXED) == 0) return next(address, size, rights, flags, file, offset);
  const Watch watch(caller);
  void* mapped = next(address, size, rights, flags, file, offset);
  if (mapped != MAP_FAILED) watch.gone(mapped, size);
  return mapped;
}

}  // namespace
}  // namespace memguard

using memguard::Watch;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* address, size_t size, int rights, int flags, int file, off_t offset) noexcept {
  return memguard::map(memguard::g_mmap, __builtin_return_address(0), address, size, rights, flags, file,
                       offset);
}

void* mmap64(void* address, size_t size, int rights, int flags, int file, off64_t offset) noexcept {
  return memguard::map(memguard::g_mmap64, __builtin_return_address(0), address, size, rights, flags, file,
                       offset);
}

int munmap(void* address, size_t size) noexcept {
  const Watch watch(__builtin_return_address(0));
  const int result = memguard::g_munmap.load()(address, size);
  if (result == 0) watch.gone(address, size);
  return result;
}

void* mremap(void* address, size_t size, size_t new_size, int flags, ...) noexcept {
  va_list more;
  va_start(more, flags);
  void* wanted =
      (flags & (MREMAP_FIXED | memguard::kRemapKeepsAddresses)) != 0 ? va_arg(more, void*) : nullptr;
  va_end(more);
  const Watch watch(__builtin_return_address(0));
  const auto next = memguard::g_mremap.load();
  void* moved = next != nullptr ? next(address, size, new_size, flags, wanted)
                                : memguard::plain_mremap(address, size, new_size, flags, wanted);
  if (moved == MAP_FAILED) return moved;
  watch.gone(address, size, moved == address ? new_size : 0);
  if ((flags & MREMAP_FIXED) != 0) watch.gone(moved, new_size);
  return moved;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
