#include "interpose/repair/scratch.h"

#include <bit>
#include <set>
#include <utility>

#include "interpose/process/runtime.h"

namespace memguard {

ScratchPool& ScratchPool::of(Runtime& runtime, Backend& backend) {
  static constinit std::array<PerProcess<ScratchPool>, 2> pools;
  return pools[static_cast<size_t>(backend.traits.vendor)].get(runtime, backend.actions);
}

void ScratchPool::set_surplus(ScratchBlock& block, bool surplus) {
  if (std::exchange(block.surplus, surplus) != surplus) surplus_blocks_ += surplus ? 1 : -1;
}

// The stream does not tell: a program can set a stream's dependencies, and so start another branch on it.
bool ScratchPool::capture_has_passed(const ScratchBlock& block, const Stream& stream) {
  constexpr size_t kMostNodes = 4096;
  std::set<Handle> wanted(block.last_nodes.begin(), block.last_nodes.end());
  std::set<Handle> seen;
  std::vector<Handle> ahead = actions_.last_captured(stream);
  for (size_t i = 0; i < ahead.size() && !wanted.empty() && seen.size() < kMostNodes; ++i) {
    if (!seen.insert(ahead[i]).second) continue;
    if (wanted.erase(ahead[i]) != 0) continue;
    for (const Handle node : actions_.dependencies_of(ahead[i])) ahead.push_back(node);
  }
  return wanted.empty() && !block.last_nodes.empty();
}

bool ScratchPool::is_usable(const ScratchBlock& block, const ScratchRequest& request) {
  const Actions::Visit& visit = request.visit;
  if (block.held_by_graph) {
    return visit.capture == block.capture && !request.for_cpu && !block.for_cpu &&
           capture_has_passed(block, request.stream);
  }
  if (block.capture && actions_.graphs_end_early()) return false;
  const bool follows =
      !visit.capture && !request.for_cpu && visit.stream != 0 && visit.stream == block.stream;
  return follows || actions_.has_passed(block.finished);
}

// A block that is free for the request, or else one without memory.
ScratchBlock* ScratchPool::lease(const ScratchRequest& request, Size size) {
  const std::lock_guard lock(mutex_);
  ScratchBlock* empty = nullptr;
  size_t kept = 0;
  Size for_cpu = 0;
  for (ScratchBlock& block : blocks_) {
    if (block.leased || block.context != request.visit.context) continue;
    if (block.address == 0) {
      empty = &block;
    } else if (block.staging == request.staging && block.size == size) {
      if (is_usable(block, request)) {
        block.leased = true;
        return &block;
      }
      kept += block.surplus ? 0 : 1;
      for_cpu += block.for_cpu && !block.held_by_graph ? size : 0;
    }
  }
  if (request.for_cpu && !request.visit.capture && for_cpu >= kMostBytesForCpu) return nullptr;
  ScratchBlock& block = empty != nullptr ? *empty : blocks_.emplace_back();
  block.context = request.visit.context;
  block.owner = request.visit.owner;
  block.staging = request.staging;
  block.size = size;
  block.leased = true;
  set_surplus(block, kept >= kKeptOfOneSize);
  return &block;
}

bool ScratchPool::equip(ScratchBlock& block) {
  if (block.fork == 0) block.fork = actions_.create_event();
  if (block.finished == 0) block.finished = actions_.create_event();
  if (block.address == 0 && block.fork != 0 && block.finished != 0)
    block.address = actions_.allocate_scratch(block.staging, block.size);
  return block.address != 0;
}

ScratchBlock* ScratchPool::acquire(const ScratchRequest& request) {
  ScratchBlock* block = lease(request, std::bit_ceil(std::max(request.bytes, kSmallestBlock)));
  if (block == nullptr) return nullptr;
  bool ready = equip(*block);
  if (ready && request.visit.capture && !block->held_by_graph.exchange(true)) {
    actions_.expose_scratch(block->address);
    ready = actions_.hold_for_graph(request.stream, block->held_by_graph);
    if (!ready) block->held_by_graph = false;
  }
  const std::lock_guard lock(mutex_);
  set_surplus(*block, block->address != 0 && (block->surplus || block->held_by_graph));
  block->leased = ready;
  block->for_cpu = request.for_cpu;
  block->stream = request.visit.stream;
  block->capture = request.visit.capture;
  return ready ? block : nullptr;
}

void ScratchPool::release(ScratchBlock& block, const ScratchRequest& request) {
  if (request.visit.capture) block.last_nodes = actions_.last_captured(request.stream);
  // A block whose last use cannot be marked stays leased for good.
  if (!request.visit.capture && actions_.record(block.finished, request.stream) != 0) return;
  const std::lock_guard lock(mutex_);
  block.leased = false;
}

RelayLane* ScratchPool::lane(ScratchBlock& block, uint64_t context) {
  std::unique_lock lock(mutex_);
  for (RelayLane& lane : block.lanes) {
    if (lane.context == context) return &lane;
  }
  lock.unlock();
  if (context == 0 || actions_.push_context(context) != 0) return nullptr;
  const RelayLane made{
      context, {actions_.create_stream(), false}, {actions_.create_event(), actions_.create_event()}};
  actions_.pop_context();
  if (made.stream.handle == 0 || made.events[0] == 0 || made.events[1] == 0) return nullptr;
  lock.lock();
  return &block.lanes.emplace_back(made);
}

// A block that a graph still holds must stay in the list, for the graph's end to write to.
void ScratchPool::forget(Handle context) {
  const std::lock_guard lock(mutex_);
  for (ScratchBlock& block : blocks_) {
    if (block.context == context || block.owner == context) block.context = 0;
    if (block.leased) continue;
    if (block.owner == context) block.address = 0;
    if (block.context == 0) set_surplus(block, block.address != 0);
    block.lanes.remove_if([&](const RelayLane& lane) { return lane.context == context; });
  }
  blocks_.remove_if([](const ScratchBlock& block) {
    return block.context == 0 && block.address == 0 && !block.leased && !block.held_by_graph;
  });
}

void ScratchPool::give_back(Handle context) {
  std::vector<std::pair<Staging, Address>> spare;
  std::unique_lock lock(mutex_);
  for (ScratchBlock& block : blocks_) {
    if (block.owner != context || !block.surplus || block.leased || block.held_by_graph) continue;
    spare.emplace_back(block.staging, std::exchange(block.address, 0));
    set_surplus(block, false);
  }
  lock.unlock();
  if (spare.empty()) return;
  const InContext current(actions_, context);
  for (const auto& [staging, address] : spare) actions_.free_scratch(staging, address);
}

}  // namespace memguard
