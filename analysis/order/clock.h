// A vector clock, with one component for each stream that is being followed.
#pragma once

#include <array>
#include <bit>

#include "analysis/memory/stamps.h"

namespace memguard {

// Counts the commands of one stream, from 1. It goes on counting when the stream's place changes hands.
using Tick = uint64_t;
// A stream's place among those that are being followed.
using StreamId = size_t;

inline constexpr size_t kFollowedStreams = 64;
constexpr StreamSet bit_of(StreamId stream) { return StreamSet{1} << stream; }

template <class Visit>
void each_stream(StreamSet streams, const Visit& visit) {
  for (; streams != 0; streams &= streams - 1) visit(static_cast<StreamId>(std::countr_zero(streams)));
}

// A moment that is after each stream's work up to a tick, or only may be, where the order is not all seen.
// One thread at a time may change or copy it, and any may read it meanwhile.
class Clock {
 public:
  Tick operator[](StreamId stream) const { return ticks_[stream]; }
  StreamSet streams() const { return streams_; }
  bool is_sure(StreamId stream) const { return (doubtful_ & bit_of(stream)) == 0; }

  void raise(StreamId stream, Tick tick, bool sure = true) {
    if (tick < ticks_[stream] || (tick == ticks_[stream] && !sure) || tick == 0) return;
    ticks_[stream] = tick;
    streams_ = streams_ | bit_of(stream);
    doubtful_ = sure ? doubtful_ & ~bit_of(stream) : doubtful_ | bit_of(stream);
  }
  void join(const Clock& other, bool sure = true) {
    each_stream(other.streams_,
                [&](StreamId stream) { raise(stream, other[stream], sure && other.is_sure(stream)); });
  }
  void doubt() { doubtful_ = streams_; }
  void clear() {
    each_stream(streams_, [&](StreamId stream) { ticks_[stream] = 0; });
    streams_ = 0;
    doubtful_ = 0;
  }

 private:
  Relaxed<StreamSet> streams_;  // those above 0
  Relaxed<StreamSet> doubtful_;
  std::array<Relaxed<Tick>, kFollowedStreams> ticks_{};
};

}  // namespace memguard
