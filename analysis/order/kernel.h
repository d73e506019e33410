// A kernel's name and parameters, and what its launches have shown of them.
#pragma once

#include <array>
#include <atomic>
#include <compare>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "analysis/core/address.h"

namespace memguard {

struct Parameter {
  size_t offset = 0;
  size_t size = 0;
  auto operator<=>(const Parameter&) const =
      default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

// A launch's arguments: one pointer for each parameter, or all of them packed.
struct Arguments {
  const void* const* listed = nullptr;
  std::span<const std::byte> packed;
};

// Eight aligned bytes of a launch's arguments.
struct Word {
  Address value = 0;
  uint32_t slot = 0;  // among its kernel's
};

class Kernel {
 public:
  // Larger parameters are structs that carry leftovers from the stack.
  static constexpr size_t kSmallParameter = 32;

  // The place of a word. Threads may lose each other's lessons, which only slows the learning.
  struct Slot {
    uint16_t parameter = 0;
    uint16_t within = 0;  // bytes from the parameter's start
    bool small = false;
    bool may_be_pointer = false;  // by its type, so that a null in it counts
    bool may_be_end = false;      // of the range that the word before it begins
    mutable std::atomic<bool> always_named_memory{true};
    mutable std::atomic<int32_t> untouched_lead{
        0};  // launches with an untouched tensor here, less the others

    bool is_trusted() const { return small || always_named_memory.load(std::memory_order_relaxed); }
    // It stores only what changes, so that other threads keep their cache lines.
    void distrust() const {
      if (always_named_memory.load(std::memory_order_relaxed))
        always_named_memory.store(false, std::memory_order_relaxed);
    }
  };

  Kernel(std::string_view symbol, std::span<const Parameter> parameters);

  // Demangled; empty if the driver gave none.
  const std::string& name() const { return name_; }
  // Without types.
  std::string short_name() const;
  // "parameter 1 (float const*)", "byte 8 of parameter 0".
  std::string slot_text(uint32_t slot) const;
  const Slot& slot(uint32_t number) const { return slots_[number]; }
  // One of NCCL's, which may launch it from a thread of its own. Its arguments have leftovers of earlier
  // calls.
  bool is_collective() const { return is_collective_; }
  bool has_layout() const { return has_layout_; }
  // Some libraries hand a kernel freed pointers that it never uses.
  bool may_be_given_stale() const { return may_be_given_stale_; }

  // Calls `visit(slot, word)`. A word of a large parameter that is not `plausible` only loses its slot's
  // trust.
  template <class Plausible, class Visit>
  [[gnu::always_inline]] void each_word(const Arguments& arguments, const Plausible& plausible,
                                        const Visit& visit) const {
    for (const Stretch& stretch : stretches_) {
      const std::byte* bytes = nullptr;
      if (arguments.listed != nullptr && arguments.listed[stretch.parameter] != nullptr) {
        bytes = static_cast<const std::byte*>(arguments.listed[stretch.parameter]) + stretch.within;
      } else if (stretch.offset + stretch.count * sizeof(Address) <= arguments.packed.size()) {
        bytes = &arguments.packed[stretch.offset];
      } else {
        return;  // the driver rejects such a launch
      }
      uint64_t left_out = 0;
      for (uint32_t i = 0; i < stretch.count; ++i) {
        Word word{.slot = stretch.first + i};
        std::memcpy(&word.value, bytes + i * sizeof(Address), sizeof word.value);
        if (stretch.small || plausible(word.value)) {
          visit(slots_[word.slot], word);
        } else {
          left_out |= uint64_t{1} << i;
        }
      }
      if (left_out != 0 && (left_out & ~stretch.distrusted.load(std::memory_order_relaxed)) != 0)
        distrust(stretch, left_out);
    }
  }
  void read(const Arguments& arguments, std::vector<Word>& words) const {
    each_word(
        arguments, [](Address) { return true; },
        [&](const Slot&, const Word& word) { words.push_back(word); });
  }

 private:
  // Up to 64 slots of one parameter. Most of a large one's need never be looked at.
  struct Stretch {
    uint16_t parameter = 0;
    uint16_t within = 0;
    uint16_t offset = 0;  // from the start of all arguments
    uint8_t count = 0;
    bool small = false;
    uint32_t first = 0;
    mutable std::atomic<uint64_t> distrusted{0};
  };
  static constexpr size_t kLongestStretch = 64;

  [[gnu::noinline]] void distrust(const Stretch& stretch, uint64_t words) const;

  std::string name_;
  std::vector<std::string> types_;  // one for each parameter, if the name has them
  std::vector<Slot> slots_;
  std::vector<Stretch> stretches_;
  bool is_collective_ = name_.starts_with("ncclDevKernel") || name_.starts_with("ncclKernel");
  bool has_layout_;
  bool may_be_given_stale_ = false;
};

// The kernels that one thread has launched lately, by their handles.
struct KernelCache {
  struct Line {
    Handle handle = 0;
    uint64_t epoch = 0;  // handles keep their meaning for as long as this lasts
    const Kernel* kernel = nullptr;
  };
  Line& line_for(Handle handle) { return lines[(handle * 0x9e3779b97f4a7c15 >> 32) % lines.size()]; }

  std::array<Line, 512> lines;
};

// A kernel in a graph.
struct KernelNode {
  Handle node = 0;
  size_t number = 0;  // among all nodes of its graph
  const Kernel* kernel = nullptr;
  std::vector<Word> words;
};

}  // namespace memguard
