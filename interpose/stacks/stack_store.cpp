#include "interpose/stacks/stack_store.h"

#include <pthread.h>

#include "analysis/core/options/options.h"
#include "analysis/core/text/text.h"
#include "interpose/attach/loader.h"
#include "interpose/stacks/modules.h"
#include "interpose/stacks/python/python.h"
#include "interpose/util/side_stack.h"

namespace memguard {
namespace {

// A site keeps this many native frames after those in the vendor's libraries. A static CUDA runtime and a
// kernel's stub take about seven of them.
constexpr size_t kSiteFrames = 12;
constexpr unsigned kDeepestSite = 48;
// In a Python process, a thread without Python frames is a framework's own, and has no user's frame to reach.
constexpr unsigned kDeepestSiteInPython = 16;

uint64_t hint_of_changes() {
  return g_dlcloses.load(std::memory_order_acquire) +
         g_python_code_frees.load(std::memory_order_acquire) * (kDlclosesInProgress + 1);
}

size_t reach_index(const PythonStack& python) { return python.innermost() * 0x9e3779b97f4a7c15 >> 56; }

[[gnu::noinline]] bool is_autograd_thread() {
  std::array<char, 16> name{};
  return pthread_getname_np(pthread_self(), name.data(), name.size()) == 0 &&
         std::string_view(name.data()).starts_with("pt_autograd");
}

// Keeps the caller's frame in place until `id` is known, which a tail call would not.
[[gnu::always_inline]] inline StackId from_this_frame(StackId id) {
  asm volatile("" : "+r"(id));
  return id;
}

size_t site_depth(const Stack& native) {
  const size_t vendors = std::find_if(native.begin(), native.end(), is_users) - native.begin();
  return std::min(vendors + kSiteFrames, native.size());
}

uint64_t digest_of(std::span<const Address> frames, uint64_t digest) {
  for (const Address frame : frames) digest = mixed(digest, frame);
  return digest;
}

uint64_t digest_of(const Stack& stack) {
  uint64_t digest = 0;
  for (const Frame& frame : stack) {
    for (const std::string* text : {&frame.module, &frame.build_id, &frame.file, &frame.function})
      digest = mixed(digest, std::hash<std::string>()(*text));
    digest = mixed(digest, frame.offset + frame.line);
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

[[gnu::always_inline]] inline bool StackStore::runs_backward(StackCache& cache) {
  using Role = StackCache::Role;
  if (cache.role_ == Role::other) return false;
  if (cache.role_ == Role::unknown) cache.role_ = is_autograd_thread() ? Role::runs_backward : Role::other;
  return cache.role_ == Role::runs_backward;
}

[[gnu::always_inline]] inline StackId StackStore::pass_of(StackCache& cache) const {
  return runs_backward(cache) ? backward_ : Relaxed(kNoStack);
}

[[gnu::noinline]] StackId StackStore::capture(StackCache& cache, unsigned depth) {
  if (depth == 0) return kNoStack;
  if (cache.hint_of_changes_ != hint_of_changes()) refresh(cache);
  const void* start = __builtin_frame_address(0);
  if (const uint64_t native = cache.trails_.follow(start, depth)) {
    const uint64_t python = PythonStack().digest(PythonStack::kWhole, cache.last_walk_) + pass_of(cache);
    if (const StackId* id = cache.ids_.find(mixed(native, python))) return *id;
  }
  return from_this_frame(learn(cache, start, depth, Use::record, depth));
}

StackId StackStore::backward_site(StackCache& cache) {
  const StackId caller = site(cache, 0);
  const uint64_t key = mixed(address_of(&backward_), caller);
  if (const StackId* known = cache.ids_.find(key)) return *known;
  Stack stack = unresolved(caller);
  const bool has_line = !stack.empty() && is_python(stack[0]) && stack[0].line != 0;
  if (has_line) stack[0].function = kBackwardPass;
  const StackId pass = has_line ? keep(stack, Use::site) : kNoStack;
  cache.ids_.put(key, pass);
  return pass;
}

// A pass that a checkpoint starts within another keeps the outer one's line.
void StackStore::begin_backward(StackCache& cache) {
  if (runs_backward(cache)) return;
  const StackId pass = backward_site(cache);
  const std::lock_guard lock(mutex_);
  passes_[&cache] = pass;
  choose_pass();
}

void StackStore::end_backward(StackCache& cache) {
  const std::lock_guard lock(mutex_);
  passes_.erase(&cache);
  if (!passes_.empty()) choose_pass();
}

void StackStore::choose_pass() {
  const StackId first = passes_.begin()->second;
  const auto is_same = [&](const auto& other) { return other.second == first; };
  backward_ = std::ranges::all_of(passes_, is_same) ? first : kNoStack;
}

[[gnu::noinline]] StackId StackStore::find_site(StackCache& cache, uint64_t hint) {
  if (cache.hint_of_changes_ != hint_of_changes()) [[unlikely]] {
    refresh(cache);
  }
  const PythonStack python;
  const StackId pass = pass_of(cache);
  if (python.has_frames()) [[likely]] {
    const StackId* site = cache.python_sites_.find(
        python.digest(cache.python_reach_[reach_index(python)], cache.last_walk_) + pass);
    return site != nullptr ? *site : learn_python_site(cache);
  }
  if (pass != kNoStack) return pass;
  const void* start = __builtin_frame_address(0);
  if (const uint64_t native = cache.trails_.follow(start, hint)) {
    if (const StackId* id = cache.ids_.find(mixed(native, python.digest(0, cache.last_walk_)))) return *id;
  }
  const unsigned deepest = g_interpreter != nullptr ? kDeepestSiteInPython : kDeepestSite;
  return from_this_frame(learn(cache, start, hint, Use::site, deepest));
}

[[gnu::noinline]] StackId StackStore::capture_whole(StackCache& cache) {
  refresh(cache);
  std::array<Address, kMaxStackDepth> frames;
  const size_t count =
      unwind(__builtin_frame_address(0), frames, cache.own_stack_, own_module(), cache.last_trail_);
  return identify(cache, std::span(frames).first(count), Use::finding, kMaxStackDepth);
}

[[gnu::noinline]] Stack StackStore::nearest_callers(StackCache& cache) {
  refresh(cache);
  std::array<Address, 6> frames;
  const size_t count =
      unwind(__builtin_frame_address(0), frames, cache.own_stack_, own_module(), cache.last_trail_);
  return frames_at(std::span(frames).first(count));
}

StackId StackStore::intern(StackCache& cache, std::span<const Address> return_addresses) {
  refresh(cache);
  return identify(cache, return_addresses, Use::finding, kMaxStackDepth);
}

StackId StackStore::adopt(const Stack& stack) { return keep(stack, Use::finding); }

StackId StackStore::site_of(StackId stack) {
  std::unique_lock lock(mutex_);
  if (const auto known = sites_.find(stack); known != sites_.end()) return known->second;
  lock.unlock();
  Stack frames = unresolved(stack);
  frames.resize(frames_of_site(frames).size());
  const StackId site = keep(frames, Use::finding);
  lock.lock();
  if (sites_.size() >= kMostStacks) sites_.clear();
  return sites_[stack] = site;
}

[[gnu::noinline]] void StackStore::refresh(StackCache& cache) {
  // While a dlclose is in progress, the hint will not match.
  const uint64_t hint = hint_of_changes() & ~kDlclosesInProgress;
  const uint64_t changes = notice_unloads() + g_python_code_frees + (look_for_python() ? 1 : 0);
  if (cache.changes_ != changes) {
    cache.ids_.clear();
    cache.python_sites_.clear();
    cache.trails_.clear();
  }
  cache.changes_ = changes;
  cache.hint_of_changes_ = hint;
}

[[gnu::noinline]] StackId StackStore::learn(StackCache& cache, const void* start, uint64_t key, Use use,
                                            unsigned depth) {
  refresh(cache);
  if (use == Use::site && PythonStack().has_frames())
    return learn_python_site(cache);  // Python was just found
  std::array<Address, kMaxStackDepth> room;
  const auto take = [&](size_t most) {
    const std::span frames = std::span(room).first(most);
    return frames.first(unwind(start, frames, cache.own_stack_, own_module(), cache.last_trail_));
  };
  std::span<const Address> frames = take(depth);
  // A shorter trail is quicker to follow, and leads here from more callers.
  if (use == Use::site && !cache.last_trail_.empty()) frames = take(site_depth(frames_at(frames)));
  if (!cache.last_trail_.empty())
    cache.trails_.add(start, key, cache.last_trail_,
                      digest_of(frames, mixed(static_cast<uint64_t>(use), depth)));
  return identify(cache, frames, use, depth);
}

// A pass may have Python frames too: of torch.compile's or a library's backward function, or of the user's.
void StackStore::add_pass(Stack& python, StackId pass) {
  if (pass == kNoStack || std::ranges::any_of(python, is_users)) return;
  std::erase_if(python, [](const Frame& frame) { return frame.file == kNoPythonFrames; });
  std::ranges::move(unresolved(pass), std::back_inserter(python));
}

[[gnu::noinline]] StackId StackStore::learn_python_site(StackCache& cache) {
  const PythonStack python;
  if (!python.has_frames()) return kNoStack;  // the interpreter has just stopped
  Stack stack;
  uint32_t& reach = cache.python_reach_[reach_index(python)];
  reach = std::max(reach, python.read(1, stack));
  const StackId pass = pass_of(cache);
  add_pass(stack, pass);
  const StackId site = keep(stack, Use::site);
  cache.python_sites_.put(python.digest(reach, cache.last_walk_) + pass, site);
  return site;
}

StackId StackStore::identify(StackCache& cache, std::span<const Address> frames, Use use, unsigned depth) {
  const PythonStack python;
  const uint64_t native = digest_of(frames, mixed(static_cast<uint64_t>(use), depth));
  const StackId pass = pass_of(cache);
  const uint64_t digest = mixed(native, python.digest(PythonStack::kWhole, cache.last_walk_) + pass);
  if (const StackId* id = cache.ids_.find(digest)) return *id;
  StackId id = kNoStack;
  if (use == Use::finding || !full_) {
    Stack stack;
    python.read(depth, stack);
    add_pass(stack, pass);
    Stack natives = frames_at(frames);
    if (use == Use::site) natives.resize(site_depth(natives));
    stack.insert(stack.end(), std::make_move_iterator(natives.begin()),
                 std::make_move_iterator(natives.end()));
    id = keep(stack, use);
  }
  if (id <= kMostStacks) cache.ids_.put(digest, id);
  return id;
}

StackId StackStore::keep(const Stack& stack, Use use) {
  if (stack.empty()) return kNoStack;
  std::unique_lock lock(mutex_);
  std::vector<Place> places;
  places.reserve(stack.size());
  for (const Frame& frame : stack)
    places.emplace_back(source_id(frame), is_python(frame) ? frame.line : frame.offset);
  if (const auto known = by_frames_.find(places); known != by_frames_.end()) return known->second;
  if (stacks_.size() < kMostStacks) return add(std::move(places));

  const StackId id = use == Use::finding ? keep_briefly(stack) : kNoStack;
  lock.unlock();
  if (!full_.exchange(true)) {
    warn_("this process has had " + std::to_string(kMostStacks) +
          " distinct stacks, so ranges and launches from new ones go without a site. Findings keep their own "
          "stacks. A lower MEMGUARD_STACK_DEPTH makes fewer stacks distinct.");
  }
  return id;
}

uint32_t StackStore::source_id(const Frame& frame) {
  if (frame.module.empty() && !is_python(frame)) return 0;
  const layout::BlockType type =
      is_python(frame) ? layout::BlockType::python_code : layout::BlockType::module;
  const std::string& path = is_python(frame) ? frame.file : frame.module;
  const std::string& name = is_python(frame) ? frame.function : frame.build_id;
  if (const auto known = source_ids_.find(std::tie(type, path, name)); known != source_ids_.end())
    return known->second;
  if (stacks_.size() >= kMostStacks) return UINT32_MAX;  // in no stored stack

  const layout::SourceHead head{static_cast<uint32_t>(sources_.size() + 1),
                                static_cast<uint16_t>(path.size()), static_cast<uint16_t>(name.size())};
  std::vector<std::byte> block;
  append(block, std::span(&head, 1));
  append(block, std::span(path.data(), head.path_size));
  append(block, std::span(name.data(), head.name_size));
  table_.publish(type, block);
  sources_.push_back(&source_ids_.emplace(Source{type, path, name}, head.id).first->first);
  return head.id;
}

StackId StackStore::add(std::vector<Place> frames) {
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

// No id is used twice, so what others remember of one never applies to another stack.
StackId StackStore::keep_briefly(const Stack& stack) {
  const uint64_t digest = digest_of(stack);
  if (const auto known = brief_ids_.find(digest); known != brief_ids_.end()) return known->second;
  const StackId id = first_brief_id_ + brief_.size();
  if (id == UINT32_MAX) return kNoStack;
  brief_.emplace_back(digest, stack);
  brief_ids_.emplace(digest, id);
  if (brief_.size() > kBriefStacks) {
    brief_ids_.erase(brief_.front().first);
    brief_.pop_front();
    ++first_brief_id_;
  }
  return id;
}

Stack StackStore::unresolved(StackId id) {
  Stack stack;
  const std::lock_guard lock(mutex_);
  if (id >= first_brief_id_ && id - first_brief_id_ < brief_.size())
    return brief_[id - first_brief_id_].second;
  if (id == kNoStack || id > stacks_.size()) return stack;
  for (const auto& [source, offset] : *stacks_[id - 1]) {
    if (source == 0) {
      stack.push_back({.offset = offset});
      continue;
    }
    const auto& [type, path, name] = *sources_[source - 1];
    stack.push_back(layout::frame_in(type, path, name, offset));
  }
  return stack;
}

bool StackStore::has_met(std::string_view prefix) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      sources_, [&](const Source* source) { return file_name(std::get<1>(*source)).starts_with(prefix); });
}

Stack StackStore::resolved(StackId id) {
  Stack stack = unresolved(id);
  if (!stack.empty()) resolve_on_side_stack(symbols_, stack);
  return stack;
}

}  // namespace memguard
