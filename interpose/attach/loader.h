// Questions to the dynamic loader that cannot deadlock. dlopen, dlsym and dladdr wait for a lock that the
// loader holds while a library's constructor runs, and that constructor may be waiting for this thread.
#pragma once

#include <link.h>
#include <pthread.h>

#include <atomic>
#include <string_view>

namespace memguard {

// Holds the loader's lock, if that can be had within a second. While it is true, dlopen and its kin do not
// wait.
class LoaderLock {
 public:
  LoaderLock();
  LoaderLock(const LoaderLock&) = delete;
  LoaderLock& operator=(const LoaderLock&) = delete;
  ~LoaderLock();

  explicit operator bool() const { return !refused_; }

 private:
  pthread_mutex_t* held_ = nullptr;
  bool refused_ = false;
};

// These read the modules' own symbol tables. They never wait for a constructor, and leave dlerror() alone.
struct Export {
  void* address = nullptr;
  size_t size = 0;
  bool in_program = false;  // and so is never unloaded
};
// From the first loaded module that has it, whatever its scope. The module may still be loading.
Export find_export(std::string_view symbol);
// The same among the modules after this library, for a name that it exports itself.
Export find_next_export(std::string_view symbol);
// From the library behind a handle of dlopen, without those that it needs.
void* export_of(void* handle, std::string_view symbol);
// Says yes, too, for a module that has no table to ask.
bool may_define(const dl_phdr_info& module, std::string_view symbol);

// Changes with every dlclose. Its low bits count the calls that are in progress.
inline constinit std::atomic<uint64_t> g_dlcloses{0};
inline constexpr uint64_t kDlclosesInProgress = 0xffff;

// Remembers find_next_export() until a library is closed. It is for the libraries that Python loads for one
// module alone, where RTLD_NEXT does not look.
template <class Signature>
class NextExport {
 public:
  explicit constexpr NextExport(std::string_view symbol) : symbol_(symbol) {}
  [[gnu::always_inline]] Signature* get() {
    const uint64_t dlcloses = g_dlcloses.load(std::memory_order_acquire);
    if (found_at_.load(std::memory_order_acquire) != dlcloses || function_.load() == nullptr) {
      function_ = reinterpret_cast<Signature*>(find_next_export(symbol_).address);
      found_at_ = dlcloses;
    }
    return function_;
  }
  // For a function that must be called. A program may have opened memguard after its library.
  Signature* anywhere() {
    Signature* next = get();
    return next != nullptr ? next : reinterpret_cast<Signature*>(find_export(symbol_).address);
  }

 private:
  std::atomic<Signature*> function_{nullptr};
  std::atomic<uint64_t> found_at_{UINT64_MAX};
  std::string_view symbol_;
};

}  // namespace memguard
