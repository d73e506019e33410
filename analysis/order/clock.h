// A vector clock. It knows nothing of streams: each of its components is a lane, which a Schedule lends to
// one.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace memguard {

// Counts the work of one lane, from 1. It goes on counting when the lane changes hands.
using Tick = uint64_t;

inline constexpr size_t kLanes = 64;
using LaneSet = uint64_t;
constexpr LaneSet lane_bit(size_t lane) { return LaneSet{1} << lane; }

template <class Visit>
void each_lane(LaneSet lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<size_t>(std::countr_zero(lanes)));
}

// A moment that is after each lane's work up to a tick. One thread at a time may change or copy it, and any
// may read a component meanwhile.
class Clock {
 public:
  Tick operator[](size_t lane) const { return __atomic_load_n(&ticks_[lane], __ATOMIC_RELAXED); }

  void raise(size_t lane, Tick tick) {
    if (tick <= ticks_[lane]) return;
    __atomic_store_n(&ticks_[lane], tick, __ATOMIC_RELAXED);
    lanes_ |= lane_bit(lane);
  }
  void join(const Clock& other) {
    each_lane(other.lanes_, [&](size_t lane) { raise(lane, other.ticks_[lane]); });
  }
  void clear() {
    each_lane(lanes_, [&](size_t lane) { __atomic_store_n(&ticks_[lane], 0, __ATOMIC_RELAXED); });
    lanes_ = 0;
  }

 private:
  LaneSet lanes_ = 0;  // those above 0
  std::array<Tick, kLanes> ticks_{};
};

}  // namespace memguard
