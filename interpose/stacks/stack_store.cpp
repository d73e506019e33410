#include "interpose/stacks/stack_store.h"

#include "analysis/options.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/side_stack.h"

namespace memguard {
namespace {

// 64 bits stand for the stack. Among the most stacks that the store keeps, two collide in one process in 500
// million, and the cost would be a wrong site in a message.
uint64_t digest_of(std::span<const Address> return_addresses, uint64_t seed) {
  uint64_t digest = seed * 0x9e3779b97f4a7c15 + return_addresses.size();
  for (const Address address : return_addresses) {
    const auto product = static_cast<unsigned __int128>(digest ^ address) * 0xe7037ed1a0b428db;
    digest = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  return digest;
}

template <class T>
void append(std::vector<std::byte>& block, std::span<const T> items) {
  const auto bytes = std::as_bytes(items);
  block.insert(block.end(), bytes.begin(), bytes.end());
}

// The caller's stack may be a small thread's, or a fiber's, whose size nothing tells.
void resolve_on_side_stack(Symbols& symbols, Stack& stack) {
  bool resolved = false;
  on_side_stack([&] {
    try {
      symbols.resolve(stack);
      resolved = true;
    } catch (const std::bad_alloc&) {
      resolved = false;  // thrown again below, once the stack is given back
    }
  });
  if (!resolved) throw std::bad_alloc();
}

}  // namespace

[[gnu::noinline]] StackId StackStore::capture(StackCache& cache, unsigned depth) {
  const void* start = __builtin_frame_address(0);
  const uint64_t unloads = unloads_.load(std::memory_order_relaxed);
  for (const StackCache::Recent& recent : cache.recent) {
    if (recent.depth == depth && recent.unloads == unloads && recent.trail.leads_from(start))
      return recent.id;
  }
  StackCache::Recent& recent = cache.recent[cache.next_recent++ % cache.recent.size()];
  recent.depth = kMaxStackDepth + 1;  // matches nothing, should intern() throw
  std::array<Address, kMaxStackDepth> frames;
  const size_t count =
      unwind(start, std::span(frames).first(depth), cache.own_stack, own_module(), recent.trail);
  recent.id = intern(cache, std::span(frames).first(count));
  recent.depth = depth;
  recent.unloads = unloads;
  return recent.id;
}

StackId StackStore::intern(StackCache& cache, std::span<const Address> return_addresses) {
  if (return_addresses.empty()) return kNoStack;
  const uint64_t digest = digest_of(return_addresses, unloads_.load(std::memory_order_relaxed));
  StackCache::Line& line = cache.lines[digest % cache.lines.size()];
  if (line.digest == digest) return line.id;
  {
    const std::lock_guard lock(mutex_);
    const auto known = by_digest_.find(digest);
    if (known != by_digest_.end()) return (line = {digest, known->second}).id;
    if (by_digest_.size() >= kMostStacks) return kNoStack;
  }
  // The loader's lock is taken here, so ours must not be held.
  notice_unloads();
  const std::vector<Placement> places = place_in_modules(return_addresses);
  const std::lock_guard lock(mutex_);
  std::vector<Place> frames;
  frames.reserve(places.size());
  for (const Placement& place : places)
    frames.emplace_back(module_id(place.path, place.build_id), place.offset);
  return by_digest_[digest] = add(std::move(frames));
}

void StackStore::notice_unloads() {
  const uint64_t now = modules_unloaded();
  if (unloads_.load(std::memory_order_relaxed) == now) return;
  forget_frame_rules();
  const std::lock_guard lock(mutex_);
  unloads_.store(now, std::memory_order_relaxed);
  by_digest_.clear();
}

StackId StackStore::adopt(const Stack& stack) {
  const std::lock_guard lock(mutex_);
  std::vector<Place> frames;
  frames.reserve(stack.size());
  for (const Frame& frame : stack) frames.emplace_back(module_id(frame.module, frame.build_id), frame.offset);
  return frames.empty() ? kNoStack : add(std::move(frames));
}

uint32_t StackStore::module_id(const std::string& path, const std::string& build_id) {
  if (path.empty()) return 0;
  const auto known = module_ids_.find({path, build_id});
  if (known != module_ids_.end()) return known->second;
  const layout::SourceHead head{static_cast<uint32_t>(modules_.size() + 1),
                                static_cast<uint16_t>(path.size()), static_cast<uint16_t>(build_id.size())};
  std::vector<std::byte> block;
  append(block, std::span(&head, 1));
  append(block, std::span(path.data(), head.path_size));
  append(block, std::span(build_id.data(), head.name_size));
  table_.publish(layout::BlockType::module, block);
  modules_.push_back(&module_ids_.emplace(Module{path, build_id}, head.id).first->first);
  return head.id;
}

StackId StackStore::add(std::vector<Place> frames) {
  const auto known = by_frames_.find(frames);
  if (known != by_frames_.end()) return known->second;
  if (stacks_.size() >= kMostStacks) return kNoStack;
  const layout::StackHead head{static_cast<StackId>(stacks_.size() + 1),
                               static_cast<uint32_t>(frames.size())};
  std::vector<std::byte> block;
  append(block, std::span(&head, 1));
  for (const Place& place : frames) {
    const layout::StackFrame frame{place.second, place.first};
    append(block, std::span(&frame, 1));
  }
  table_.publish(layout::BlockType::stack, block);
  stacks_.push_back(&by_frames_.emplace(std::move(frames), head.id).first->first);
  return head.id;
}

Stack StackStore::unresolved(StackId id) {
  Stack stack;
  const std::lock_guard lock(mutex_);
  if (id == kNoStack || id > stacks_.size()) return stack;
  for (const Place& place : *stacks_[id - 1]) {
    const Module module = place.first != 0 ? *modules_[place.first - 1] : Module{};
    stack.push_back({module.first, module.second, place.second});
  }
  return stack;
}

Stack StackStore::resolved(StackId id) {
  Stack stack = unresolved(id);
  if (!stack.empty()) resolve_on_side_stack(symbols_, stack);
  return stack;
}

}  // namespace memguard
