// What memguard needs of the Sanitizer API's headers, the same in CUDA 12 and 13.
// tests/frontends/sanitizer/abi_check.cpp holds it against the real ones.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace memguard::sanitizer {

inline constexpr int kSubscriberTaken = 10;

enum class Domain : int { resource = 3, launch = 5, graphs = 10 };
// Each domain numbers its own.
inline constexpr uint32_t kContextEnding = 4;
inline constexpr uint32_t kModuleLoaded = 9;
inline constexpr uint32_t kModuleUnloading = 10;
inline constexpr uint32_t kMemoryMade = 11;
inline constexpr uint32_t kMemoryFreed = 12;
inline constexpr uint32_t kLaunchBegins = 1;
inline constexpr uint32_t kNodeBegins = 4;

enum class Instruction : int {
  global_access = 3,
  async_copy = 14,
  bulk_load = 30,
  bulk_store = 35,
  bulk_reduction = 37
};

// These are the heads of longer structs.
struct ContextData {
  void* context;
};
struct ModuleData {
  void* context;
  void* module;
  size_t cubin_size;
  const std::byte* cubin;
};
struct MemoryData {
  uint64_t address;
  uint64_t size;
};
struct LaunchData {
  void* context;
  void* public_stream;
  void* stream;
  void* module;
  void* function;
  const char* name;
  std::array<uint32_t, 9> dimensions;
  uint64_t grid;
  void* launch;
};
struct NodeData {
  static constexpr int kKernel = 0;

  void* executable;
  uint32_t launch_number;
  void* node;
  int type;
  LaunchData launch;  // of a kernel
};

using Callback = void (*)(void* user, Domain domain, uint32_t id, const void* data);
using Subscribe = int (*)(void** subscriber, Callback callback, void* user);
using EnableCallback = int (*)(uint32_t enable, void* subscriber, Domain domain, uint32_t id);
using AddPatches = int (*)(const void* image, void* context);
using PatchInstructions = int (*)(Instruction instruction, void* module, const char* callback);
using PatchModule = int (*)(void* module);
using SetLaunchData = int (*)(void* launch, void* function, void* stream, const void* data);
using GetFunctionPlace = int (*)(void* module, const char* name, uint64_t* start, uint64_t* size);
using GetResultString = int (*)(int result, const char** text);

}  // namespace memguard::sanitizer
