// The driver prints a line for each thread that fails. It does so in pieces, and on a thread of its own.
#include "interpose/frontends/cuda/assert_text.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "interpose/attach/import_slots.h"
#include "interpose/util/errno_keeper.h"

namespace memguard::cuda {
namespace {

// Gathers lines until one is an assert's, and keeps that. It allocates nothing meanwhile.
class FirstAssert {
 public:
  void add(const char* format, va_list values) {
    const std::lock_guard lock(mutex_);
    if (is_whole_) return;
    const size_t room = letters_.size() - size_;
    const size_t wanted = std::max(std::vsnprintf(&letters_[size_], room, format, values), 0);
    size_ += std::min(wanted, room - 1);
    if (wanted < room && !text().ends_with('\n')) return;
    is_whole_ = text().find("] Assertion `") != std::string_view::npos;
    if (!is_whole_) size_ = 0;
  }

  std::optional<FailedAssert> take() {
    const std::lock_guard lock(mutex_);
    std::optional<FailedAssert> failed = parse_failed_assert(text().substr(0, text().find('\n')));
    size_ = 0;
    is_whole_ = false;
    return failed;
  }

 private:
  std::string_view text() const { return {letters_.data(), size_}; }

  std::mutex mutex_;
  std::array<char, 16 << 10> letters_{};  // the name of a template's function can have thousands
  size_t size_ = 0;
  bool is_whole_ = false;
};

using Print = int (*)(FILE*, const char*, va_list);
constinit std::atomic<Print> g_print{nullptr};
constinit FirstAssert g_first_assert;

int overhear_print(FILE* file, const char* format, va_list values) {
  if (Unlogged::t_depth != 0) return 0;
  // A kernel's printf comes this way too.
  if (file != stdout) {
    const ErrnoKeeper errno_keeper;
    va_list copy;
    va_copy(copy, values);
    g_first_assert.add(format, copy);
    va_end(copy);
  }
  return g_print.load(std::memory_order_acquire)(file, format, values);
}

}  // namespace

void listen_for_asserts(const void* in_driver) {
  replace_import(in_driver, "vfprintf", [](void* bound) {
    g_print = bound != nullptr ? reinterpret_cast<Print>(bound) : &::vfprintf;
    return reinterpret_cast<void*>(overhear_print);
  });
}

std::optional<FailedAssert> take_failed_assert() { return g_first_assert.take(); }

}  // namespace memguard::cuda
