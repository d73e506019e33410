// For the C library's functions that memguard stands in front of.
#pragma once

#include <dlfcn.h>

#include <atomic>

#include "interpose/attach/entry_point.h"

namespace memguard {

// The function that the program would have reached without memguard. A first lookup is not safe in a signal
// handler, so a constructor makes it for those that may be called there.
template <class Signature>
class Next {
 public:
  explicit constexpr Next(const char* symbol) : symbol_(symbol) {}
  Signature* get() {
    if (function_.load() == nullptr)
      function_ = reinterpret_cast<Signature*>(plain_dlsym(RTLD_NEXT, symbol_));
    return function_.load();
  }

 private:
  const char* symbol_;
  std::atomic<Signature*> function_{nullptr};
};

}  // namespace memguard

// A wrapper has a name of its own in C++, since the C library's headers declare some functions and rename
// others.
#define EXPORTED_AS(symbol) asm(#symbol) __attribute__((visibility("default")))
#define ALSO_EXPORTED_AS(symbol, first) EXPORTED_AS(symbol) __attribute__((alias(#first)))
