// Keeps each distinct stack once, and publishes it in the shared table.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "analysis/state/table.h"
#include "interpose/stacks/symbols.h"
#include "interpose/stacks/unwind.h"

namespace memguard {

// What one thread keeps so that a familiar stack costs no lock.
struct StackCache {
  Range own_stack;
  struct Line {
    uint64_t digest = 0;
    StackId id = kNoStack;
  };
  std::array<Line, 64> lines{};
  struct Recent {
    StackId id = kNoStack;
    unsigned depth = 0;
    uint64_t unloads = 0;
    Trail trail;
  };
  std::array<Recent, 8> recent{};
  size_t next_recent = 0;
};

class StackStore {
 public:
  explicit StackStore(Table& table) : table_(table) {}

  // The caller's stack, without memguard's own frames.
  StackId capture(StackCache& cache, unsigned depth);
  StackId intern(StackCache& cache, std::span<const Address> return_addresses);
  // Gives an id to a stack of another process.
  StackId adopt(const Stack& stack);
  // With functions, and with files and lines where they can be had. Slow the first time.
  Stack resolved(StackId id);
  Stack unresolved(StackId id);
  // For a forked child, where a lock that was held at the fork is held for good.
  bool is_idle() { return std::unique_lock(mutex_, std::try_to_lock).owns_lock(); }
  // Call before capturing a stack that must be exact even if modules have come and gone.
  void notice_unloads();

 private:
  // Past this, new stacks go without an id, so that generated code cannot grow the store forever.
  static constexpr size_t kMostStacks = 1 << 18;

  using Place = std::pair<uint64_t, uint64_t>;         // a module's id, and an offset
  using Module = std::pair<std::string, std::string>;  // a path, and a build id

  uint32_t module_id(const std::string& path, const std::string& build_id);
  StackId add(std::vector<Place> frames);

  Table& table_;
  std::atomic<uint64_t> unloads_{
      0};  // part of every digest: after an unload, equal addresses may be other code
  std::mutex mutex_;
  std::unordered_map<uint64_t, StackId> by_digest_;
  std::map<std::vector<Place>, StackId> by_frames_;
  std::vector<const std::vector<Place>*> stacks_;  // by id - 1
  std::map<Module, uint32_t> module_ids_;
  std::vector<const Module*> modules_;  // by id - 1
  Symbols symbols_;
};

}  // namespace memguard
