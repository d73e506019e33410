// 64 bits stand for a stack in a thread's caches. Among the most that a cache holds, two collide in one
// thread in billions, and the cost would be a wrong site in a message.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace memguard {

inline uint64_t mixed(uint64_t digest, uint64_t word) {
  const auto product =
      static_cast<unsigned __int128>(digest ^ 0x9e3779b97f4a7c15) * (word ^ 0xe7037ed1a0b428db);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// A cache for one thread. Entries never displace each other; when it is full it starts afresh.
template <class Value>
class DigestMap {
 public:
  DigestMap() = default;
  DigestMap(const DigestMap&) = delete;
  DigestMap& operator=(const DigestMap&) = delete;

  [[gnu::always_inline]] const Value* find(uint64_t digest) const {
    for (size_t i = digest >> kIndexShift;; ++i) {
      const Slot& slot = first_[i & mask_];
      if (slot.digest == digest) return &slot.value;
      if (slot.digest == 0) return nullptr;
    }
  }

  void put(uint64_t digest, const Value& value) {
    if (used_ == kMostEntries || slots_.empty()) clear();
    if (2 * used_ == slots_.size()) {
      for (const Slot& slot : reset(2 * slots_.size())) {
        if (slot.digest != 0) place(slot);
      }
    }
    place({digest, value});
  }

  void clear() { reset(kFewestSlots); }

  static constexpr size_t kMostEntries = 1 << 15;

 private:
  static constexpr size_t kFewestSlots = 64;
  static constexpr unsigned kIndexShift = 48;  // a product's high bits are its best

  struct Slot {
    uint64_t digest = 0;
    Value value{};
  };

  // Returns the old slots.
  std::vector<Slot> reset(size_t size) {
    std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(size));
    first_ = slots_.data();
    mask_ = size - 1;
    used_ = 0;
    return old;
  }

  void place(const Slot& slot) {
    size_t i = slot.digest >> kIndexShift;
    while (slots_[i & mask_].digest != 0 && slots_[i & mask_].digest != slot.digest) ++i;
    used_ += slots_[i & mask_].digest == 0 ? 1 : 0;
    slots_[i & mask_] = slot;
  }

  static constexpr Slot kNoSlot{};
  const Slot* first_ = &kNoSlot;
  size_t mask_ = 0;
  std::vector<Slot> slots_;
  size_t used_ = 0;
};

}  // namespace memguard
