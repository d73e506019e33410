// What is kept of one stream: its newest commands, and how far it is known to have come.
#pragma once

#include <atomic>
#include <mutex>

#include "analysis/order/accesses/access_list.h"
#include "analysis/order/command_ring.h"

namespace memguard {

// A stream, apart from all others of its process.
struct StreamName {
  enum class What : uint8_t { made, legacy, per_thread };
  What what = What::made;
  Handle handle = 0;   // of a per-thread stream: a number for its thread
  Handle context = 0;  // needed only for the two default streams

  // 0 for no stream at all.
  uint64_t key() const {
    return what == What::made ? handle : ((context * 0x9e3779b97f4a7c15) ^ handle) | uint64_t{1} << 63;
  }
};

// A tick that only rises, from any thread.
class RisingTick {
 public:
  operator Tick() const { return tick_.load(std::memory_order_acquire); }
  void raise(Tick tick) {
    for (Tick old = *this; old < tick && !tick_.compare_exchange_weak(old, tick);) {
    }
  }

 private:
  std::atomic<Tick> tick_{0};
};

struct alignas(64) StreamState : CommandRing {
  explicit StreamState(StreamId place) : bit(bit_of(place)), id(place) {}

  // Why its next command may need more than to be appended.
  enum Care : uint8_t {
    kMayLag = 1,                  // it has peers, or some stream is behind a wait that cannot be followed
    kMayBeStalled = 1 << 1,       // since the last mark, by something that takes as long as it likes
    kMarksBeforeOpaque = 1 << 2,  // a race could not be told for want of one
  };
  [[gnu::always_inline]] bool has(uint8_t any_care) const {
    return (cares.load(std::memory_order_relaxed) & any_care) != 0;
  }
  void set(Care care, bool on = true) {
    if (has(care) != on) on ? cares |= care : cares &= ~care;
  }

  // All commands up to this are surely over. Marks show it with no driver call, and outlive the context.
  [[gnu::always_inline]] Tick done() const {
    const uint32_t* cell = mark;
    if (cell == nullptr) return finished;
    const uint32_t written = __atomic_load_n(cell, __ATOMIC_ACQUIRE);
    const Tick newest = last_mark;
    const Tick behind = static_cast<uint32_t>(static_cast<uint32_t>(newest) - written);
    return std::max<Tick>(finished, behind <= newest ? newest - behind : 0);
  }

  bool has_ended(Tick command) const { return command <= found_idle || command <= done(); }

  // A call on a stream may block while another thread's does. So the program's calls count themselves in, and
  // memguard holds the stream for one of its own only while there are none.
  void enter();
  [[gnu::always_inline]] void leave() { left_.fetch_add(1, std::memory_order_release); }
  bool has_callers() const { return left_.load(std::memory_order_acquire) != entered_; }
  bool try_hold();
  void release();
  // These two need `lock`. The first is false if the stream with that key must not be called now.
  [[gnu::always_inline]] bool takes(uint64_t wanted) const {
    return key.load(std::memory_order_relaxed) == wanted && !held_;
  }
  [[gnu::always_inline]] void enter_locked() { entered_ = entered_ + 1; }

  // For the holder: a mark for the commands up to `marked` has been queued.
  void note_mark(Tick marked);
  // The driver has not taken that command.
  [[gnu::noinline]] void cancel(Tick failed);

  // What every command needs is in one cache line. Any thread may read what is atomic or relaxed.
  alignas(64) std::atomic<uint64_t> key{0};  // 0 once the stream has been destroyed
  const StreamSet bit;
  Relaxed<StreamSet> peers;  // the streams that its work waits for unasked, by way of the legacy stream
  Relaxed<uint64_t> next_mark_time{1};  // 0 if one is wanted before any work
  std::atomic<uint8_t> cares{0};
  SpinLock lock;  // of the ring

 private:
  bool held_ = false;
  Relaxed<unsigned> entered_;
  std::atomic<unsigned> left_{0};

 public:
  const StreamId id;
  RisingTick finished;    // the host is surely after it
  RisingTick presumed;    // and may be after this
  RisingTick found_idle;  // by memguard, which orders nothing that the program does
  RisingTick told;        // an event or another stream may stand for this, without the commands after it
  Relaxed<unsigned> evictions;  // how often the place was taken from a stream that may have had work
  Relaxed<Tick> last_unread;    // the newest kernel whose arguments could not be read
  std::atomic<const uint32_t*> mark{nullptr};
  Relaxed<Tick> last_mark;
  // For the thread that holds the stream.
  Address mark_on_device = 0;
  Tick done_at_last_mark = 0;
  unsigned marks_since_it_moved = 0;

  // Under the schedule's lock.
  StreamName name;
  Handle owner = 0;  // the context whose memory it uses: for a green context, the primary one
  int device = kNoDevice;
  bool blocking = true;
  Relaxed<Tick> unseen_wait;  // the last command that waits for something that cannot be followed
  Tick indexed = 0;
  Tick outlined = 0;
  Clock clock;  // what its next work is after, apart from its peers' newest
};

}  // namespace memguard
