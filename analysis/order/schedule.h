// The order of queued work, as far as the calls show it. It makes no call itself, and any thread may use it.
//
// A command takes only its own stream's lock, as long as no other stream has stamped the same blocks. What
// does not fit the bounds is forgotten in the way that adds order, and so never blames.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "analysis/order/accesses/outline.h"

namespace memguard {

// Two accesses that conflict, with nothing to order them. The earlier one is not known to have finished.
struct Hazard {
  struct Party : Contender {
    Issuer issuer;
    StreamName stream;
  };
  // What has become of the earlier work.
  enum class Fate : uint8_t {
    running,  // memguard has not waited for it
    awaited,
    outlasted,  // the wait was given up
    over,       // by luck
  };

  Cause cause;
  Party earlier;
  Party later;
  StreamId stream = 0;  // the earlier one's
  Tick tick = 0;
  bool in_python = false;
  Fate fate = Fate::running;
  uint64_t waited_microseconds = 0;

  // It rests on known bytes alone.
  bool is_certain() const {
    return earlier.access.is_known() && (later.access.is_known() || cause == Cause::ended_under_work);
  }
};

// A command that may have been running at a fault.
struct InFlight {
  Issuer issuer;
  StreamName stream;
  Handle graph = 0;
  std::optional<size_t> node;  // its number in that graph
  std::vector<MemoryAccess> accesses;
};

class Schedule {
 public:
  static constexpr size_t kMostStreams = 1 << 14;
  static constexpr size_t kMostEvents = 1 << 14;

  // With `keeps_done`, work stays pending until the program has waited for it, whatever the marks show.
  Schedule(const Table& table, bool keeps_done);

  // Streams. One that was not seen being made is taken to be blocking.
  void stream_made(Handle stream, bool blocking);
  // Gives its state, if it may still have work.
  StreamState* stream_ended(Handle stream);
  [[gnu::always_inline]] StreamState* find(uint64_t key) const {
    StreamState* stream = hints_[hint_of(key)].load(std::memory_order_acquire);
    return stream != nullptr && stream->key.load(std::memory_order_acquire) == key ? stream : nullptr;
  }
  // `name` has the stream's context.
  StreamState& follow(const StreamName& name, Handle owner, int device);
  StreamState& operator[](StreamId stream) const { return *streams_[stream]; }
  // Nothing if the stream has been destroyed.
  std::optional<StreamName> name_of(StreamId stream) const;
  Handle owner_of(StreamId stream) const;
  void context_ended(Handle context);

  // Work, in the order of these three.
  // For a stream that may lag. True if its next work is behind a wait that cannot be followed, where nothing
  // is judged.
  bool catch_up(StreamState& stream);
  // There is at most one hazard for each other stream. `stream` is null for the host. `signals` gets the
  // streams whose opaque kernels the command may signal to, or be signalled by.
  std::vector<Hazard> hazards(StreamState* stream, const Command& command, const AccessList& accesses,
                              StreamSet& signals);
  // Gives its tick; 0 if the stream with that key is no longer followed.
  Tick queue(StreamState& stream, uint64_t key, const Command& command, const AccessList& accesses);
  // With the stream's lock.
  void make_room(StreamState& stream, size_t accesses);
  // Whether work that has not surely finished may write those bytes.
  bool may_be_written(const Stamp& stamp, Range bytes);

  // Order between streams.
  void event_made(Handle event, bool shared);
  // What it stands for is not known, until it is recorded again.
  void forget_event(Handle event);
  void record(Handle event, StreamState& stream, bool sure = true);
  void wait(StreamState& stream, Handle event, bool sure = true);
  // The next work of `later` comes after that of `earlier` up to `tick`, or may.
  void order(StreamState& earlier, Tick tick, StreamState& later, bool sure);
  // For a value, a semaphore or the like, which even work that is queued later may release.
  void wait_unseen(StreamState& stream);
  // The stream does something by which the host, or another stream, may learn unseen how far it has come.
  void signal(StreamState& stream);
  bool waits_unseen() const { return waiting_unseen_ != 0; }

  // What the host learns. Take the moment before the call that waits, and pass it afterwards.
  Clock after_stream(StreamState& stream);
  Clock after_event(Handle event);
  Clock after_context(Handle context);
  // With kNoDevice, of all.
  Clock after_device(int device);
  void pass(const Clock& moment);
  // The same for a stream's commands up to `tick`, and all that they are after if `newest` is still its last.
  [[gnu::always_inline]] void pass(StreamState& stream, Tick newest, Tick tick) {
    if ((stream.clock.streams() | waiting_unseen_) != 0) return pass_with_its_past(stream, newest, tick);
    stream.finished.raise(tick);
  }

  // Progress.
  bool is_pending(StreamId stream, Tick tick) const {
    return tick > streams_[stream]->presumed && tick > retired(*streams_[stream]);
  }
  // Whether the next work of `later`, or of the host if that is null, is surely after that command.
  bool is_after(const StreamState* later, StreamId stream, Tick tick) const {
    return tick <= streams_[stream]->finished ||
           (later != nullptr &&
            (later->id == stream || (tick <= later->clock[stream] && later->clock.is_sure(stream))));
  }
  // Whether an opaque command that the stream's next work is after may not have ended.
  bool is_behind_opaque(const StreamState& stream) const;
  struct Outlook {
    Tick motion = 0;                // grows whenever the stream moves, or one that it waits for
    bool opaque_may_run = false;    // among those, now
    bool opaque_ahead = false;      // of the command
    bool may_be_overtaken = false;  // an opaque command after it may be running, and may have told of its end
  };
  Outlook outlook(StreamId stream, Tick tick) const;
  // The newest pending command that names any of those bytes, or with `hints` may; 0 if there is none.
  Tick last_use(StreamId stream, Range bytes, bool hints) const;
  // Whether any of the context's work that has not ended may be waiting for the CPU.
  bool has_opaque_work(Handle context) const;
  // The last tick of each stream whose work is not known to have ended. With a context of 0, of all.
  std::vector<std::pair<StreamId, Tick>> unfinished(Handle context) const;
  struct Flights {
    std::vector<InFlight> commands;  // stream by stream, each oldest first
    bool incomplete = false;
  };
  Flights in_flight(Handle context);

 private:
  class Search;
  static constexpr size_t kHints = 1024;
  static size_t hint_of(uint64_t key) { return key * 0x9e3779b97f4a7c15 >> 54; }

  Tick retired(const StreamState& stream) const { return keeps_done_ ? stream.finished : stream.done(); }
  bool is_in(const StreamState& stream, Handle context) const {
    return context == 0 || stream.name.context == context || stream.owner == context;
  }
  [[gnu::noinline]] void pass_with_its_past(StreamState& stream, Tick newest, Tick tick);
  // These need the stream's lock.
  Tick append(StreamState& stream, const Command& command, std::span<const MemoryAccess> accesses);
  void learn_from_waits(const StreamState& stream, Tick done) const;

  // These need the schedule's.
  StreamState& vacate();
  void give(StreamState& stream, uint64_t key);
  void find_peers();
  void set_waiting_unseen(StreamSet streams);
  Clock all_of(StreamSet streams) const;
  void advance(StreamState& stream, const Clock& after, bool sure);
  bool is_behind_unseen(const Clock& clock) const;
  void outline(StreamState& stream);
  void index(StreamState& stream);
  // Visits the index, which first gets what those streams, as last outlined, have in the range.
  template <class Visit>
  void each_access(StreamSet streams, unsigned kinds, Range range, const Visit& visit);

  const Table& table_;
  Relaxed<StreamSet> waiting_unseen_;
  const bool keeps_done_;
  std::array<std::atomic<StreamState*>, kHints> hints_{};
  std::array<std::unique_ptr<StreamState>, kFollowedStreams> streams_;

  alignas(64) mutable std::mutex mutex_;
  StreamSet made_ = 0;
  StreamSet taken_ = 0;                            // those that have a stream
  std::array<uint64_t, kFollowedStreams> keys_{};  // theirs, side by side
  StreamId hand_ = 0;                              // where the search for a place to take goes on
  std::unordered_set<Handle> non_blocking_;
  std::unordered_map<Handle, Clock> events_;
  std::unordered_set<Handle> shared_events_;  // another process may record them
  AccessIndex index_;
  size_t next_sweep_ = 0;
  std::array<Outline, kFollowedStreams> outlines_;   // of what is not in the index
  StreamSet outlined_ = 0;                           // those that have one
  std::atomic<StreamSet> with_news_{~StreamSet{0}};  // it changes under the lock of the bit's stream
  StreamSet with_opaque_ = 0;                        // as of when each was outlined
  unsigned searches_ = 0;
};

}  // namespace memguard
