// What memguard needs of CUPTI's and the runtime's headers, the same in CUDA 12 and 13.
// tests/frontends/cupti/abi_check.cpp holds it against the real ones.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memguard::cupti {

inline constexpr int kSubscriberTaken = 39;

enum class Domain : int { driver = 1, runtime = 2 };
enum class Moment : int { enter, exit };

struct CallbackData {
  Moment moment;
  const char* function;
  const void* parameters;
  const int* result;  // at the exit
  const char* kernel;
  void* context;
  uint32_t context_id;
  uint64_t* kept;  // from the entry to the exit
};

using Callback = void (*)(void* user, Domain domain, uint32_t id, const CallbackData* data);
using Subscribe = int (*)(void** subscriber, Callback callback, void* user);
using Unsubscribe = int (*)(void* subscriber);
using EnableDomain = int (*)(uint32_t enable, void* subscriber, Domain domain);
using EnableCallback = int (*)(uint32_t enable, void* subscriber, Domain domain, uint32_t id);
using GetCallbackName = int (*)(Domain domain, uint32_t id, const char** name);
using GetResultString = int (*)(int result, const char** text);

// A call's parameters are a struct of its arguments. The Async and per-thread forms begin as the plain one
// does.
// clang-format off
enum class CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device, inferred };
struct Memcpy { void* dst; const void* src; size_t count; CopyKind kind; };
struct MemcpyPeer { void* dst; int dstDevice; const void* src; int srcDevice; size_t count; };
struct Memcpy2D { void* dst; size_t dpitch; const void* src; size_t spitch, width, height; CopyKind kind; };
struct Memcpy2DToArray { void* dst; size_t wOffset, hOffset; const void* src; size_t spitch, width, height; CopyKind kind; };
struct Memcpy2DFromArray { void* dst; size_t dpitch; const void* src; size_t wOffset, hOffset, width, height; CopyKind kind; };
struct MemcpyToSymbol { const void* symbol; const void* src; size_t count, offset; CopyKind kind; };
struct MemcpyFromSymbol { void* dst; const void* symbol; size_t count, offset; CopyKind kind; };
struct GetSymbol { void* answer; const void* symbol; };  // its address or its size
struct Memset { void* devPtr; int value; size_t count; };
struct Memset2D { void* devPtr; size_t pitch; int value; size_t width, height; };

struct Triple { size_t x, y, z; };  // a position or an extent
struct PitchedPointer { void* ptr; size_t pitch, xsize, ysize; };
struct Memset3D { PitchedPointer pitchedDevPtr; int value; Triple extent; };
struct Box { void* srcArray; Triple srcPos; PitchedPointer srcPtr; void* dstArray; Triple dstPos; PitchedPointer dstPtr; Triple extent; CopyKind kind; };
struct PeerBox { void* srcArray; Triple srcPos; PitchedPointer srcPtr; int srcDevice; void* dstArray; Triple dstPos; PitchedPointer dstPtr; int dstDevice; Triple extent; };
struct Memcpy3D { const Box* p; };
struct Memcpy3DPeer { const PeerBox* p; };

// The driver's cuLibraryGetGlobal and cuModuleGetGlobal_v2.
struct GetGlobal { uint64_t* dptr; size_t* bytes; void* owner; const char* name; };
// clang-format on

}  // namespace memguard::cupti
