#include "tests/support/hold.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace {

// Holds are numbered from 1, and end in that order.
std::atomic<std::uintptr_t> holds_made = 0;
std::atomic<std::uintptr_t> holds_released = 0;
std::atomic<int> waits_for_holds = 0;
std::atomic<std::uintptr_t> null_hold = 0;
// Sizes of the log, or 0: from which on a wait ends the holds, and at which they end by themselves.
std::atomic<off_t> log_size_for_waits = 0;
std::atomic<off_t> awaited_log_size = 0;

off_t log_size() {
  struct stat log {};
  const char* path = std::getenv("MEMGUARD_LOG");
  return path != nullptr && stat(path, &log) == 0 ? log.st_size : 0;
}

bool is_in_memguard(const void* code) {
  Dl_info place{};
  return dladdr(code, &place) != 0 && std::strstr(place.dli_fname, "libmemguard.so") != nullptr;
}

}  // namespace

void* new_hold() { return reinterpret_cast<void*>(++holds_made); }

void* new_hold_before_an_upload() {
  log_size_for_waits = log_size() + 1;
  null_hold = ++holds_made;
  return nullptr;
}

void wait_for_release(void* hold) {
  const std::uintptr_t number = hold != nullptr ? reinterpret_cast<std::uintptr_t>(hold) : null_hold.load();
  for (int naps = 0; naps < 25'000 && holds_released < number; ++naps) {
    usleep(200);
    if (const off_t awaited = awaited_log_size; awaited != 0 && log_size() >= awaited) release_holds();
  }
}

void release_holds() {
  log_size_for_waits = 0;
  awaited_log_size = 0;
  std::uintptr_t released = holds_released;
  while (!holds_released.compare_exchange_weak(released, holds_made)) {
  }
}

void release_holds_at_a_finding() {
  const off_t size = log_size();
  if (size == 0) return release_holds();
  awaited_log_size = size + 1;
}

int take_waits_for_holds() { return waits_for_holds.exchange(0); }

// Takes the place of the C library's function, to see memguard wait.
extern "C" int nanosleep(const timespec* length, timespec* left) {
  if (holds_released != holds_made && is_in_memguard(__builtin_return_address(0)) &&
      log_size() >= log_size_for_waits) {
    ++waits_for_holds;
    release_holds();
  }
  const int error = clock_nanosleep(CLOCK_MONOTONIC, 0, length, left);
  if (error != 0) errno = error;
  return error != 0 ? -1 : 0;
}
