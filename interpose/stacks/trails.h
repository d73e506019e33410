// Recognises a native stack that the thread has unwound before.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "interpose/stacks/digest.h"
#include "interpose/stacks/unwind.h"

namespace memguard {

// From the same stack pointer, the same words mean the same stack, and checking them is several times quicker
// than unwinding again. Trails that begin alike form a tree, which forks at the first word that differs, so
// each word is checked once however many stacks are known.
class Trails {
 public:
  // The digest that was added under `key` for the stack above `start`; 0 if none.
  [[gnu::always_inline]] uint64_t follow(const void* start, uint64_t key) const {
    key = mixed(key, address_of(start));
    while (const Branch* branch = branches_.find(key)) {
      const Mark* fork = first_changed(*branch);
      if (fork == nullptr) return branch->digest;
      key = key_after(*fork);
    }
    return 0;
  }

  // `trail` is that of the stack as it is now.
  void add(const void* start, uint64_t key, std::span<const Mark> trail, uint64_t digest) {
    if (marks_.size() >= kMostMarks) clear();
    key = mixed(key, address_of(start));
    while (const Branch* branch = branches_.find(key)) {
      const Mark* fork = first_changed(*branch);
      if (fork == nullptr) return;
      trail = trail.subspan(std::min<size_t>(fork + 1 - (marks_.data() + branch->first), trail.size()));
      key = key_after(*fork);
    }
    const auto first = static_cast<uint32_t>(marks_.size());
    marks_.insert(marks_.end(), trail.begin(), trail.end());
    branches_.put(key, {first, static_cast<uint32_t>(marks_.size()), digest});
  }

  void clear() {
    branches_.clear();
    marks_.clear();
  }

 private:
  static constexpr size_t kMostMarks = 1 << 16;

  struct Branch {
    uint32_t first = 0;  // in `marks_`
    uint32_t end = 0;
    uint64_t digest = 0;
  };

  [[gnu::always_inline]] const Mark* first_changed(const Branch& branch) const {
    const Mark* end = marks_.data() + branch.end;
#pragma GCC unroll 4
    for (const Mark* mark = marks_.data() + branch.first; mark != end; ++mark) {
      if (stack_word(mark->word) != mark->value) return mark;
    }
    return nullptr;
  }
  uint64_t key_after(const Mark& fork) const {
    return mixed(~(&fork - marks_.data()), stack_word(fork.word));
  }

  DigestMap<Branch> branches_;
  std::vector<Mark> marks_;
};

}  // namespace memguard
