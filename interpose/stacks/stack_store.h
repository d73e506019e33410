// Keeps each distinct stack once, and publishes it in the shared table.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "analysis/memory/table.h"
#include "interpose/stacks/python/python.h"
#include "interpose/stacks/symbols.h"
#include "interpose/stacks/trails.h"

namespace memguard {

// What one thread keeps so that a familiar stack costs no lock and no allocation.
class StackCache {
 public:
  void begin_thread(Range stack) {
    role_ = Role::unknown;
    if (std::exchange(own_stack_, stack) != stack) hint_of_changes_ = changes_ = kUnknown;
  }

  bool takes_sites = false;

 private:
  friend class StackStore;
  static constexpr uint64_t kUnknown = UINT64_MAX;

  enum class Role : uint8_t { unknown, other, runs_backward };
  Role role_ = Role::unknown;
  // All that is kept holds only while no code goes away. The hint is quick to check, and moves whenever some
  // may have.
  uint64_t hint_of_changes_ = kUnknown;
  uint64_t changes_ = kUnknown;
  DigestMap<StackId> ids_;
  DigestMap<StackId> python_sites_;
  Trails trails_;
  Range own_stack_;
  Trail last_trail_;
  // By a site's innermost Python frame, how far out the user's frame may be.
  std::array<uint32_t, 256> python_reach_{};
  LastWalk last_walk_;
};

// In a Python process every stack begins with the thread's Python frames. memguard's own frames are left out.
class StackStore {
 public:
  // Past this, new stacks go without an id, so that generated code cannot grow the store forever.
  static constexpr size_t kMostStacks = 1 << 18;

  StackStore(Table& table, Segment::Warn warn) : table_(table), warn_(std::move(warn)) {}

  // The caller's stack, for a range that is made or ended: `depth` frames of each language.
  StackId capture(StackCache& cache, unsigned depth);
  // The caller's place, for calls that come by the million: in Python the user's line and the library's, and
  // otherwise enough frames to get out of the vendor's libraries. `hint` is anything that tends to tell
  // places apart, such as a kernel's handle, or 0.
  [[gnu::always_inline]] StackId site(StackCache& cache, uint64_t hint) {
    return cache.takes_sites ? find_site(cache, hint) : kNoStack;
  }

  // Between these two the caller waits for a backward pass of PyTorch's, whose threads then have its line.
  // They have none while callers wait at different lines. A pass that throws counts until its caller's next
  // one.
  void begin_backward(StackCache& cache);
  void end_backward(StackCache& cache);

  // The few innermost native frames. They are not kept.
  static Stack nearest_callers(StackCache& cache);

  // These are for findings, and give an id even when the store is full. Such an id is not in the shared
  // table, and after kBriefStacks more of them it stands for an empty stack.
  StackId capture_whole(StackCache& cache);
  StackId intern(StackCache& cache, std::span<const Address> return_addresses);
  StackId adopt(const Stack& stack);  // another process's
  // The same for all stacks that have the same frames_of_site().
  StackId site_of(StackId stack);

  // With functions, and with files and lines where they can be had. Slow the first time.
  Stack resolved(StackId id);
  Stack unresolved(StackId id);
  // Whether any stack has a frame in a module whose file's name begins so.
  bool has_met(std::string_view prefix);
  // For a forked child, where a lock that was held at the fork is held for good.
  bool is_idle() { return std::unique_lock(mutex_, std::try_to_lock).owns_lock(); }

 private:
  static constexpr size_t kBriefStacks = 1024;

  enum class Use : uint8_t { record, site, finding };
  // A module, as its path and build id; or Python code, as its file and function.
  using Source = std::tuple<layout::BlockType, std::string, std::string>;
  using Place = std::pair<uint64_t, uint64_t>;  // a source's id, and an offset or a line

  static void refresh(StackCache& cache);
  StackId learn(StackCache& cache, const void* start, uint64_t key, Use use, unsigned depth);
  StackId find_site(StackCache& cache, uint64_t hint);
  static bool runs_backward(StackCache& cache);
  StackId pass_of(StackCache& cache) const;
  StackId backward_site(StackCache& cache);
  void choose_pass();
  void add_pass(Stack& python, StackId pass);
  StackId learn_python_site(StackCache& cache);
  StackId identify(StackCache& cache, std::span<const Address> frames, Use use, unsigned depth);
  StackId keep(const Stack& stack, Use use);
  uint32_t source_id(const Frame& frame);
  StackId add(std::vector<Place> frames);
  StackId keep_briefly(const Stack& stack);

  Table& table_;
  Relaxed<StackId> backward_;  // the site that all of `passes_` have
  Segment::Warn warn_;
  std::atomic<bool> full_{false};  // a stack has been turned away

  std::mutex mutex_;
  std::map<std::vector<Place>, StackId> by_frames_;
  std::vector<const std::vector<Place>*> stacks_;  // by id - 1
  std::map<Source, uint32_t, std::less<>> source_ids_;
  std::vector<const Source*> sources_;  // by id - 1
  std::unordered_map<StackId, StackId> sites_;
  std::map<const StackCache*, StackId> passes_;  // by their callers

  std::deque<std::pair<uint64_t, Stack>> brief_;  // with their digests, oldest first
  std::unordered_map<uint64_t, StackId> brief_ids_;
  StackId first_brief_id_ = kMostStacks + 1;

  Symbols symbols_;
};

}  // namespace memguard
