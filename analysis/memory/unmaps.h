// Host pages that the program has unmapped, on their way into the table.
#pragma once

#include <array>
#include <atomic>

#include "analysis/core/address.h"

namespace memguard {

struct Unmap {
  Range range;
  uint64_t ticket = 0;  // the table's, from before the call
  Address caller = 0;   // the return address of munmap or its like
};

// Allocators and signal handlers unmap too, so adding takes no lock and allocates nothing.
class PendingUnmaps {
 public:
  bool any() const { return count_.load(std::memory_order_acquire) != 0; }

  // It is lost if there is no room.
  void add(const Unmap& unmap) {
    for (Slot& slot : slots_) {
      Stage expected = Stage::empty;
      if (!slot.stage.compare_exchange_strong(expected, Stage::filling)) continue;
      slot.unmap = unmap;
      ++count_;
      slot.stage = Stage::full;
      return;
    }
  }

  // One thread at a time.
  template <class Apply>
  void take_each(Apply apply) {
    for (size_t i = 0; i < slots_.size() && any(); ++i) {
      if (slots_[i].stage != Stage::full) continue;
      apply(slots_[i].unmap);
      --count_;
      slots_[i].stage = Stage::empty;
    }
  }

 private:
  enum class Stage : uint8_t { empty, filling, full };
  struct Slot {
    std::atomic<Stage> stage{Stage::empty};
    Unmap unmap;
  };

  std::atomic<uint32_t> count_{0};
  std::array<Slot, 256> slots_;
};

}  // namespace memguard
