// Scratch memory for repairs. A block goes only to work that is already ordered after its last use, so that a
// repair ties no streams together. Freeing one waits for the whole device, so blocks are kept and reused.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "interpose/vendor/backend.h"

namespace memguard {

// A stream of memguard's own in some context, with an event for each half of a block.
struct RelayLane {
  uint64_t context = 0;
  Stream stream;
  std::array<uint64_t, 2> events{};
};

struct ScratchBlock {
  Handle context = 0;  // of its events; 0 once that has ended
  Handle owner = 0;    // the context that its memory ends with
  Staging staging = Staging::none;
  Address address = 0;  // 0 once it has been given back, and only its events and lanes are left
  Size size = 0;
  Handle fork = 0;      // an event for starting lanes
  Handle finished = 0;  // an event after its last use outside a capture
  bool leased = false;
  bool for_cpu = false;
  bool surplus = false;  // to be given back when there is a chance
  // Of its last use.
  uint64_t stream = 0;
  std::optional<uint64_t> capture;
  std::vector<Handle> last_nodes;
  std::atomic<bool> held_by_graph{false};
  std::list<RelayLane> lanes;
};

struct ScratchRequest {
  Staging staging = Staging::none;
  Size bytes = 0;
  Actions::Visit visit;
  Stream stream;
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
  RelayLane* lane(ScratchBlock& block, uint64_t context);
  // The context has ended, and taken its memory, streams and events along.
  void forget(Handle context);

  static bool has_surplus() { return surplus_blocks_.load(std::memory_order_relaxed) != 0; }
  // Frees what graphs and busy streams needed. Call it only from a call of the program's that has itself just
  // waited for all work of the context: whatever this waits for, that call might have waited for too.
  void give_back(Handle context);

 private:
  // Sizes are powers of two, so a context keeps at most four times the largest block.
  static constexpr size_t kKeptOfOneSize = 2;
  static constexpr Size kSmallestBlock = 64 * kKiB;
  // A program that runs further ahead of its streams must wait, rather than pin all of the host's memory.
  static constexpr Size kMostBytesForCpu = 256 * kMiB;

  bool is_usable(const ScratchBlock& block, const ScratchRequest& request);
  bool capture_has_passed(const ScratchBlock& block, const Stream& stream);
  ScratchBlock* lease(const ScratchRequest& request, Size size);
  bool equip(ScratchBlock& block);
  static void set_surplus(ScratchBlock& block, bool surplus);

  static inline constinit std::atomic<int> surplus_blocks_{0};  // of all pools
  Actions& actions_;
  std::mutex mutex_;
  std::list<ScratchBlock> blocks_;
};

}  // namespace memguard
