#include "interpose/repair/scratch.h"

#include <pthread.h>

#include <bit>

#include "interpose/process/runtime.h"

namespace memguard {
namespace {

// Each thread's default stream has the same handle, so the thread stands for it.
uint64_t identity_of(const Stream& stream) {
  constexpr uint64_t kPerThreadHandle = 2;  // in CUDA and in HIP
  return stream.handle == kPerThreadHandle || (stream.handle == 0 && stream.per_thread) ? pthread_self()
                                                                                        : stream.handle;
}

}  // namespace

ScratchPool& ScratchPool::of(Runtime& runtime, Backend& backend) {
  static constinit std::array<PerProcess<ScratchPool>, 2> pools;
  return pools[static_cast<size_t>(backend.traits.vendor)].get(runtime, backend.actions);
}

ScratchBlock* ScratchPool::reuse(const ScratchRequest& request, Size size, bool& may_allocate) {
  const uint64_t stream = identity_of(request.stream);
  const std::lock_guard lock(mutex_);
  ScratchBlock* busy = nullptr;
  size_t same_size = 0;
  for (ScratchBlock& block : blocks_) {
    if (block.leased || block.context != request.context || block.staging != request.staging ||
        block.size != size)
      continue;
    const bool follows = block.stream == stream && !request.for_cpu;
    bool usable = false;
    if (block.held_by_graph) {
      usable = follows && !block.for_cpu && request.capture == block.capture;
    } else {
      ++same_size;
      busy = &block;
      usable = (follows && !request.capture) || actions_.has_passed(block.finished);
    }
    if (!usable) continue;
    block.leased = true;
    return &block;
  }
  may_allocate = request.capture || same_size < kBlocksOfOneSize;
  if (may_allocate || request.for_cpu) return nullptr;
  busy->leased = true;
  return busy;
}

ScratchBlock* ScratchPool::allocate(const ScratchRequest& request, Size size) {
  std::list<ScratchBlock> made(1);
  ScratchBlock& block = made.front();
  block.context = request.context;
  block.staging = request.staging;
  block.size = size;
  block.leased = true;
  if ((block.address = actions_.allocate_scratch(request.staging, size)) == 0 ||
      (block.fork = actions_.create_event()) == 0 || (block.finished = actions_.create_event()) == 0) {
    return nullptr;
  }
  const std::lock_guard lock(mutex_);
  blocks_.splice(blocks_.end(), made);
  return &block;
}

ScratchBlock* ScratchPool::acquire(const ScratchRequest& request) {
  const Size size = std::bit_ceil(std::max(request.bytes, kSmallestBlock));
  bool may_allocate = false;
  ScratchBlock* block = reuse(request, size, may_allocate);
  if (block == nullptr && may_allocate) block = allocate(request, size);
  if (block == nullptr) return nullptr;

  bool ready = true;
  if (!request.capture) {
    ready = request.for_cpu || actions_.wait(request.stream, block->finished) == 0;
  } else if (!block->held_by_graph.exchange(true)) {
    ready = actions_.hold_for_graph(request.stream, block->held_by_graph);
    if (!ready) block->held_by_graph = false;
  }
  const std::lock_guard lock(mutex_);
  block->leased = ready;
  block->for_cpu = request.for_cpu;
  block->stream = identity_of(request.stream);
  block->capture = request.capture.value_or(0);
  return ready ? block : nullptr;
}

void ScratchPool::release(ScratchBlock& block, const ScratchRequest& request) {
  // A block whose last use cannot be marked stays leased for good.
  if (!request.capture && actions_.record(block.finished, request.stream) != 0) return;
  const std::lock_guard lock(mutex_);
  block.leased = false;
}

Lane* ScratchPool::lane(ScratchBlock& block, uint64_t context) {
  std::unique_lock lock(mutex_);
  for (Lane& lane : block.lanes) {
    if (lane.context == context) return &lane;
  }
  lock.unlock();
  if (context == 0 || actions_.push_context(context) != 0) return nullptr;
  const Lane made{
      context, {actions_.create_stream(), false}, {actions_.create_event(), actions_.create_event()}};
  actions_.pop_context();
  if (made.stream.handle == 0 || made.events[0] == 0 || made.events[1] == 0) return nullptr;
  lock.lock();
  return &block.lanes.emplace_back(made);
}

// A block that a graph still holds must stay where it is, for the graph's end to write to.
void ScratchPool::forget(uint64_t context) {
  const std::lock_guard lock(mutex_);
  for (ScratchBlock& block : blocks_) {
    if (block.context == context) block.context = 0;
    if (!block.leased) block.lanes.remove_if([&](const Lane& lane) { return lane.context == context; });
  }
  blocks_.remove_if(
      [](const ScratchBlock& block) { return block.context == 0 && !block.leased && !block.held_by_graph; });
}

}  // namespace memguard
