// Scratch memory for repairs. Freeing device memory would wait for the whole device, so blocks are kept and
// reused.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "interpose/vendor/backend.h"

namespace memguard {

// A stream of memguard's own in some context, with an event for each half of a block.
struct Lane {
  uint64_t context = 0;
  Stream stream;
  std::array<uint64_t, 2> events{};
};

struct ScratchBlock {
  uint64_t context = 0;
  Staging staging = Staging::none;
  Address address = 0;
  Size size = 0;
  uint64_t fork = 0;      // an event for starting lanes
  uint64_t finished = 0;  // an event after its last use outside a capture
  bool leased = false;
  bool for_cpu = false;
  uint64_t stream = 0;  // of its last use
  uint64_t capture = 0;
  std::atomic<bool> held_by_graph{false};
  std::list<Lane> lanes;
};

struct ScratchRequest {
  Staging staging = Staging::none;
  Size bytes = 0;
  uint64_t context = 0;  // the current one
  Stream stream;
  std::optional<uint64_t> capture;
  bool for_cpu = false;  // the CPU fills it now, so no queued work may still be using it
};

class ScratchPool {
 public:
  // Each vendor has one.
  static ScratchPool& of(Runtime& runtime, Backend& backend);
  ScratchPool(Runtime&, Actions& actions) : actions_(actions) {}

  // A block that work queued on the request's stream from now on may use; null if none can be had.
  ScratchBlock* acquire(const ScratchRequest& request);
  // Call once that work is queued.
  void release(ScratchBlock& block, const ScratchRequest& request);
  // The lane of a leased block in `context`; null if it cannot be made.
  Lane* lane(ScratchBlock& block, uint64_t context);
  // The context has ended, and taken its memory, streams and events along.
  void forget(uint64_t context);

 private:
  // Sizes are powers of two, so outside graphs a context holds at most four times the largest block.
  static constexpr size_t kBlocksOfOneSize = 2;
  static constexpr Size kSmallestBlock = 64 * kKiB;

  ScratchBlock* reuse(const ScratchRequest& request, Size size, bool& may_allocate);
  ScratchBlock* allocate(const ScratchRequest& request, Size size);

  Actions& actions_;
  std::mutex mutex_;
  std::list<ScratchBlock> blocks_;
};

}  // namespace memguard
