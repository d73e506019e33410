// The order of queued work, as far as the calls show it. It makes no call itself, and any thread may use it.
//
// Work on one stream takes only that stream's lock, as long as no other stream has pending work in the same
// allocations. What does not fit its bounds is forgotten in the way that adds order, and so never blames.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "analysis/order/lane.h"

namespace memguard {

// Two touches that conflict, with nothing to order them. The earlier one is not known to have finished.
struct Hazard {
  struct Party {
    Touch touch;
    Issuer issuer;
    StreamName stream;
  };
  Cause cause;
  Party earlier;
  Party later;
  size_t lane = 0;  // the earlier one's
  Tick tick = 0;
  bool in_python = false;
  bool latent = false;  // the earlier work happened to be over
  uint64_t waited_microseconds = 0;
};

// A launch that may not have finished, with all that is known of it.
struct InFlight {
  Issuer issuer;
  StreamName stream;
  std::optional<size_t> node;  // its number, if it is part of a graph
  std::vector<Word> words;
};

// What one call puts into a stream.
struct Queued {
  Issuer issuer;
  std::span<const Touch> touches;
  std::span<const Word> words;  // of a kernel; at most Launch::kWordsKept
  std::shared_ptr<const std::vector<KernelNode>> nodes;
};

class Schedule {
 public:
  static constexpr size_t kCells = 1 << 14;
  static constexpr size_t kMostStreams = 1 << 14;
  static constexpr size_t kMostEvents = 1 << 14;
  // How far back a search goes among one lane's touches of one cell.
  static constexpr size_t kMostSteps = 256;

  // A lane, for as long as its stream holds it. Afterwards it stands for work that has finished.
  struct Seat {
    Lane* lane = nullptr;
    uint64_t key = 0;
    bool held() const { return lane->key.load(std::memory_order_acquire) == key; }
  };

  // Streams. One that was not seen being made is taken to be blocking.
  void stream_made(Handle stream, Handle context, bool blocking);
  // Gives its lane, if that may still have work.
  std::optional<size_t> stream_ended(Handle stream);
  std::optional<Seat> find_seat(const StreamName& name) const {
    const uint64_t key = name.key();
    const Seat seat{hints_[hint_of(key)].load(std::memory_order_acquire), key};
    return seat.lane != nullptr && seat.held() ? std::optional(seat) : std::nullopt;
  }
  // `name` has the current context.
  Seat take_seat(const StreamName& name, int device);
  // Nothing if the lane's stream has been destroyed.
  std::optional<StreamName> stream_in(size_t lane);

  // Work. The hazards are at most one for each other lane, and lack the later issuer.
  bool may_conflict(const Seat& seat, std::span<const Touch> touches) const {
    if (seat.lane != nullptr && lanes_made_.load(std::memory_order_relaxed) == 1) return false;
    LaneSet others = 0;
    for (const Touch& touch : touches)
      others |= (touch.minds_readers() ? cells_[touch.cell].users : cells_[touch.cell].writers)
                    .load(std::memory_order_relaxed);
    return (others & ~(seat.lane != nullptr ? lane_bit(seat.lane->number) : 0)) != 0;
  }
  // An empty seat is the host.
  std::vector<Hazard> hazards(const Seat& seat, std::span<const Touch> touches);
  // Gives its tick; 0 if it is behind an unseen wait, where its touches are not kept.
  Tick queue(const Seat& seat, const Queued& work);
  // What queue() is about to write.
  void prefetch(const Seat& seat, std::span<const Touch> touches) const {
    seat.lane->launches.prefetch(1);
    seat.lane->touches.prefetch(std::min<size_t>(touches.size(), 8));
    for (const Touch& touch : touches) {
      __builtin_prefetch(&cells_[touch.cell]);
      __builtin_prefetch(&seat.lane->newest(touch.cell));
    }
  }
  // The memory has ended, so that what touched it says nothing of its next life.
  void forget(const Touch& end);
  // Whether work that has not surely finished may write those bytes.
  bool may_be_written(const Touch& touch);

  // Order between streams.
  void event_made(Handle event);
  void event_ended(Handle event);
  // Something that cannot be followed records it, such as a graph or another process.
  void lose_event(Handle event);
  void record(Handle event, const Seat& seat);
  void wait(const Seat& seat, Handle event);
  // For a value, a semaphore or the like, which even work that is queued later may release. Until the host is
  // after it, nothing behind it is judged.
  void wait_unseen(const Seat& seat);
  // The stream does something by which the host, or another stream, may learn unseen how far it has come.
  void signal(const Seat& seat);

  // What the host learns. Take the moment before the call that waits, and pass it afterwards.
  struct Moment {
    Clock clock;
    bool sure = true;  // false if it only may be what was waited for
  };
  // For a call that puts work into the stream, and waits for it.
  Moment after_stream(const Seat& seat);
  // For one that only waits. That of a blocking stream need not wait for the legacy stream's later work.
  Moment after_work_in(const Seat& seat);
  Moment after_lane(size_t lane);
  Moment after_event(Handle event);
  // With kNoDevice, of all.
  Moment after_device(int device);
  void pass(const Moment& moment);
  void context_ended(Handle context);
  bool waits_unseen() const { return waiting_unseen_ != 0; }
  bool is_pending(size_t lane, Tick tick) const { return tick > presumed_[lane]; }
  // Whether the seat's next work is surely after that tick. An empty seat is the host.
  bool is_after(const Seat& seat, size_t lane, Tick tick) const {
    return tick <= finished_[lane] ||
           (seat.lane != nullptr && (seat.lane->number == lane || tick <= seat.lane->clock[lane]));
  }
  // The last tick of each lane that may still have work. With a context of 0, of all.
  std::vector<std::pair<size_t, Tick>> unfinished(Handle context);

  struct Flights {
    std::vector<InFlight> launches;  // stream by stream, each oldest first
    bool incomplete = false;
  };
  // With a context of 0, of all.
  Flights in_flight(Handle context);

 private:
  // The lanes that may have pending touches in the allocations that share the cell.
  struct Cell {
    std::atomic<LaneSet> users{0};
    std::atomic<LaneSet> writers{0};
  };
  struct StreamTraits {
    Handle context = 0;
    bool blocking = true;
  };
  static constexpr size_t kHints = 1024;
  static size_t hint_of(uint64_t key) { return (key * 0x9e3779b97f4a7c15 >> 32) % kHints; }

  // These need the lock.
  Lane& vacate_lane();
  void give(Lane& lane, uint64_t key);
  void find_peers();
  Clock next_of(const Seat& seat) const;
  Clock all_of(LaneSet lanes) const;
  void advance(const Seat& seat, const Clock& after);
  bool is_behind_unseen(const Clock& clock) const;
  void search(Lane& lane, Tick ordered, const Touch& touch, std::optional<Hazard>& found);

  // Orders the lane's next work after its peers'. True if that is behind an unseen wait.
  [[gnu::noinline]] bool catch_up(const Seat& seat);
  void keep(Lane& lane, const Touch& touch, const Issuer& issuer, Tick tick);

  std::array<std::atomic<Lane*>, kHints> hints_{};
  std::array<Cell, kCells> cells_;
  std::atomic<LaneSet> lanes_made_{0};
  std::atomic<LaneSet> waiting_unseen_{0};
  Clock finished_;  // what the host is surely after
  Clock presumed_;  // and what it may be after

  alignas(64) mutable std::mutex mutex_;
  std::array<std::unique_ptr<Lane>, kLanes> lanes_;
  std::array<uint64_t, kLanes> keys_{};  // theirs, side by side
  LaneSet seated_ = 0;                   // those that have a stream
  size_t hand_ = 0;                      // where the search for a lane to take goes on
  std::unordered_map<Handle, StreamTraits> streams_;
  std::unordered_map<Handle, Clock> events_;
  std::unordered_set<Handle> lost_events_;
};

[[gnu::always_inline]] inline void Schedule::keep(Lane& lane, const Touch& touch, const Issuer& issuer,
                                                  Tick tick) {
  uint64_t& newest = lane.newest(touch.cell);
  // A loop that repeats itself does not push older touches out.
  Pending* kept = lane.touches.last() - newest < Lane::kTouchesKept / 2 ? lane.touches.find(newest) : nullptr;
  if (kept == nullptr || !kept->touch.repeats(touch)) {
    kept = &lane.touches.add();
    kept->touch = touch;
    kept->previous = std::exchange(newest, lane.touches.last());
  }
  kept->issuer = issuer;
  kept->tick = tick;
  // It stores only what changes, so that other threads keep their cache lines.
  const auto join = [bit = lane_bit(lane.number)](std::atomic<LaneSet>& lanes) {
    if ((lanes.load(std::memory_order_relaxed) & bit) == 0) lanes |= bit;
  };
  join(cells_[touch.cell].users);
  if (touch.may_write()) join(cells_[touch.cell].writers);
}

[[gnu::always_inline]] inline Tick Schedule::queue(const Seat& seat, const Queued& work) {
  Lane& lane = *seat.lane;
  const bool unseen = (lane.peers.load(std::memory_order_acquire) | waiting_unseen_) != 0 && catch_up(seat);
  const std::lock_guard lock(lane.mutex);
  if (!seat.held()) return 0;
  const Tick tick = lane.tick.load(std::memory_order_relaxed) + 1;
  lane.tick.store(tick, std::memory_order_relaxed);
  if (work.issuer.kernel != nullptr || work.nodes != nullptr) {
    Launch& launch = lane.launches.add();
    launch.issuer = work.issuer;
    launch.tick = tick;
    launch.nodes = work.nodes;
    launch.word_count = static_cast<uint32_t>(work.words.size());
    for (size_t i = 0; i < work.words.size(); ++i) launch.words[i] = work.words[i];
  }
  if (unseen) return 0;
  for (const Touch& touch : work.touches) {
    if (touch.how != Touch::How::end) keep(lane, touch, work.issuer, tick);
  }
  return tick;
}

}  // namespace memguard
