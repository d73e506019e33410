// Kokkos loads one tool, and asks it for its callbacks with dlsym. memguard answers for two of them, and
// passes the calls on to the tool's own. A user who has no tool may name this library as one.
#include <array>
#include <atomic>

#include "interpose/attach/entry_point.h"
#include "interpose/frontends/pools/allocator_hooks.h"

namespace memguard::pools {
namespace {

struct Space {
  std::array<char, 64> name;
};
using Callback = void (*)(Space, const char* label, const void* block, uint64_t size);

// For a View, Kokkos gives the address of a header, of 128 or 256 bytes, and the size of the data behind it.
constexpr uint16_t kLargestHeader = 256;

constinit std::atomic<void*> g_tool{nullptr};
constinit std::atomic<Callback> g_tools_allocated{nullptr};
constinit std::atomic<Callback> g_tools_deallocated{nullptr};

void allocated(Space space, const char* label, const void* block, uint64_t size) {
  block_made({.address = address_of(block), .size = size, .slack = kLargestHeader});
  if (const Callback tools = g_tools_allocated) tools(space, label, block, size);
}

void deallocated(Space space, const char* label, const void* block, uint64_t size) {
  if (const Callback tools = g_tools_deallocated) tools(space, label, block, size);
  block_ended(address_of(block));
}

template <std::atomic<Callback>& kTools, Callback kOwn>
void* wrap(void* handle, void* answer) {
  // A tool may load further ones in the same way.
  void* first = nullptr;
  if (!g_tool.compare_exchange_strong(first, handle) && first != handle) return answer;
  kTools = reinterpret_cast<Callback>(answer);
  return reinterpret_cast<void*>(kOwn);
}

}  // namespace

MEMGUARD_LOOKUP(kokkosp_allocate_data, wrap<g_tools_allocated, allocated>);
MEMGUARD_LOOKUP(kokkosp_deallocate_data, wrap<g_tools_deallocated, deallocated>);

}  // namespace memguard::pools
