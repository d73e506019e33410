// The HIP runtime that the program has loaded: its functions, and its release.
#pragma once

#include "interpose/attach/entry_point.h"
#include "interpose/frontends/hip/abi.h"
#include "interpose/frontends/hip/last_error.h"

namespace memguard::hip {

extern constinit Library library;

// Null if the runtime lacks it.
void* find_function(const char* symbol);

// A function for memguard's own calls.
template <class Signature>
class Function;

template <class Result, class... Args>
class Function<Result(Args...)> {
 public:
  using Pointer = Result (*)(Args...);

  constexpr Function(const char* symbol, Result if_absent) : symbol_(symbol), if_absent_(if_absent) {}

  Result operator()(Args... args) const {
    disturb_last_error();
    return unnoted(args...);
  }

  // For the code that puts the last error right.
  Result unnoted(Args... args) const {
    Pointer function = found_.load(std::memory_order_acquire);
    if (function == nullptr) {
      function = reinterpret_cast<Pointer>(find_function(symbol_));
      found_.store(function, std::memory_order_release);
    }
    return function != nullptr ? function(args...) : if_absent_;
  }

 private:
  const char* symbol_;
  Result if_absent_;
  mutable std::atomic<Pointer> found_{nullptr};
};

namespace real {
#define HIP_FUNCTION(name, ...) inline constinit Function<Error(__VA_ARGS__)> name{#name, kNotSupported};
#include "interpose/frontends/hip/functions.inc"
#undef HIP_FUNCTION
inline constinit Function<int(StreamHandle)> hipGetStreamDeviceId{"hipGetStreamDeviceId", -1};
inline constinit Function<const char*(int)> hipGetErrorName{"hipGetErrorName", nullptr};
inline constinit Function<const char*(void*)> hipKernelNameRef{"hipKernelNameRef", nullptr};
inline constinit Function<const char*(const void*, StreamHandle)> hipKernelNameRefByPtr{
    "hipKernelNameRefByPtr", nullptr};
}  // namespace real

inline constexpr int kNewestKnownRelease = 7;

Version version();

// Whether structures and enumerations can be read. If not, it says so once. Call within a Scope.
bool layouts_are_known();

}  // namespace memguard::hip

// From here on a row wraps `name`, whose handler must take the row's parameters.
#define HIP_ENTRY(name, wrapper, ...)                                  \
  static_assert(Hook<wrapper>::fits(decltype(real::name)::Pointer{})); \
  MEMGUARD_ENTRY(library, name, Traceless<wrapper>::handler);
