// How a function becomes an entry point. Each file ends with a table of its own, one row an entry point;
// the exported symbol, its signature and its cuGetProcAddress answer all come from that row.
//
// An implementation returns nothing, fails by throwing, and runs under the driver's one lock.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

namespace memguard::sim {

struct Failure {
  CUresult code;
};

[[noreturn]] void fail(CUresult code);

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) fail(code);
}

/// The target of a pointer argument that must not be null.
template <class T>
T& at(T* pointer) {
  if (pointer == nullptr) fail(CUDA_ERROR_INVALID_VALUE);
  return *pointer;
}

template <class T, class Value>
void set_optional(T* out, const Value& value) {
  if (out != nullptr) *out = value;
}

/// The one T of the process. It is never destroyed, because programs call the driver while they exit.
template <class T>
T& global() {
  static T* const instance = new T;
  return *instance;
}

/// The live objects behind one kind of handle, so that a stale handle is an error and not a crash.
template <class T, class Handle, CUresult kUnknown = CUDA_ERROR_INVALID_VALUE>
class Handles {
 public:
  static Handle add(const std::shared_ptr<T>& object) {
    all()[of(*object)] = object;
    return of(*object);
  }
  static const std::shared_ptr<T>& get(Handle handle) {
    const auto found = all().find(handle);
    require(found != all().end(), kUnknown);
    return found->second;
  }
  static void remove(Handle handle) {
    // The object may remove other handles as it goes, so let it outlive the erase.
    const std::shared_ptr<T> object = get(handle);
    all().erase(handle);
  }
  static Handle of(T& object) { return reinterpret_cast<Handle>(&object); }
  static auto& all() { return global<std::unordered_map<Handle, std::shared_ptr<T>>>(); }
};

enum class Variant { kPlain, kPerThread, kBeforeInit };

struct Entry {
  Entry(const char* query, const char* exported, int since, Variant kind, void* function);

  const char* name;
  const char* symbol;
  int version;
  Variant variant;
  void* address;
  const Entry* next;
};

CUresult dispatch(const Entry& entry, void (*body)(void*), void* closure);

template <class Body>
CUresult dispatch(const Entry& entry, Body body) {
  return dispatch(
      entry, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

/// Whether stream 0 means the per-thread stream in the call under way.
bool is_per_thread_call();

/// Lets other threads into the driver for a moment, longer with each attempt.
void pause_unlocked(unsigned attempt);

/// Starts a program's callback on a thread of its own, where driver calls are not permitted.
void start_callback(std::function<void()> callback);

/// Starts a callback once the call under way has let go of the lock.
void start_callback_after_call(std::function<void()> callback);

template <class>
struct ExportedSignature;
template <class... Args>
struct ExportedSignature<void(Args...)> {
  using Type = CUresult(Args...);
};

}  // namespace memguard::sim

// A friend defined in a template is the only way to give a plain function a deduced parameter list. The
// assembler name keeps the symbol clear of cuda.h, whose macros and prototypes change between versions.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CUDASIM_EXPORT(id, name, symbol, version, variant, function)                                  \
  [[gnu::visibility("default")]] ExportedSignature<std::remove_reference_t<decltype(function)>>::Type \
      export_##id __asm__(symbol);                                                                    \
  extern const Entry entry_##id;                                                                      \
  template <class>                                                                                    \
  struct Define_##id;                                                                                 \
  template <class... Args>                                                                            \
  struct Define_##id<void(Args...)> {                                                                 \
    friend CUresult export_##id(Args... args) {                                                       \
      return dispatch(entry_##id, [&] { function(args...); });                                        \
    }                                                                                                 \
  };                                                                                                  \
  template struct Define_##id<std::remove_reference_t<decltype(function)>>;                           \
  const Entry entry_##id(name, symbol, version, Variant::variant, reinterpret_cast<void*>(&export_##id))

/// A row: the name to query, the symbol's suffix, the CUDA version that brought it, and the implementation.
#define ENTRY(name, suffix, version, function) \
  CUDASIM_EXPORT(_##name##suffix, #name, #name #suffix, version, kPlain, function)

/// A row that works without cuInit.
#define EARLY(name, suffix, version, function) \
  CUDASIM_EXPORT(_##name##suffix, #name, #name #suffix, version, kBeforeInit, function)

/// A row with a per-thread twin, `_ptds` or `_ptsz`.
#define TWINS(name, suffix, twin, version, function)                                \
  CUDASIM_EXPORT(_##name##suffix, #name, #name #suffix, version, kPlain, function); \
  CUDASIM_EXPORT(_##name##suffix##twin, #name, #name #suffix #twin, version, kPerThread, function)
// NOLINTEND(bugprone-macro-parentheses)
