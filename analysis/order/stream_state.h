// What is kept of one stream: its newest commands, and how far it is known to have come.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "analysis/order/access_list.h"
#include "analysis/order/clock.h"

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

// The call that queued some work.
struct Issuer {
  const std::string_view* call = nullptr;  // static
  const Kernel* kernel = nullptr;
  StackId site = kNoStack;
  Address caller = 0;  // where it returns to
};

// One thing that a stream is told to do. Its number in the stream is its tick.
struct alignas(64) Command {
  enum : uint8_t {
    kOpaque = 1,         // it may wait for other work or for the CPU, or signal to them
    kMarked = 1 << 1,    // a mark stands before it
    kOnHost = 1 << 2,    // a host function, whose start and end are seen
    kUnjudged = 1 << 3,  // it is behind a wait that cannot be followed
    kFailed = 1 << 4,    // the driver did not take it
  };
  bool has(uint8_t any_flag) const { return (flags & any_flag) != 0; }

  Issuer issuer;
  uint64_t serial = 0;  // the table's, which tells the blocks that had been made by then
  Handle graph = 0;
  Tick awaited_tick = 0;  // it waits for this command of another stream
  uint32_t first_access = 0;
  uint8_t awaited_stream = 0;
  uint8_t flags = 0;
};
static_assert(sizeof(Command) == 64);

// Items under rising numbers, of which it keeps those from `first` on.
template <class Item>
class Ring {
 public:
  explicit Ring(uint64_t start) : first(start), next(start) {}

  Item& operator[](uint64_t number) const { return items_[number & mask_]; }
  size_t capacity() const { return mask_ + 1; }
  bool has_room(size_t count) const { return next - first + count <= mask_; }
  void grow(size_t capacity) {
    auto items = std::make_unique<Item[]>(capacity);
    for (uint64_t number = first; number != next; ++number) items[number & (capacity - 1)] = (*this)[number];
    items_ = std::move(items);
    mask_ = capacity - 1;
  }

  uint64_t first;
  uint64_t next;

 private:
  uint64_t mask_ = 0;
  std::unique_ptr<Item[]> items_;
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

struct alignas(64) StreamState {
  // A driver queues about a thousand commands before a call blocks.
  static constexpr size_t kMostCommands = 1 << 12;
  static constexpr size_t kMostAccesses = 1 << 17;
  static constexpr size_t kMostRows = 1 << 12;

  explicit StreamState(StreamId place) : bit(bit_of(place)), id(place) {}

  // All commands up to this are surely over. Marks show it with no driver call, and outlive the context.
  Tick done() const {
    const uint32_t* cell = mark;
    if (cell == nullptr) return finished;
    const uint32_t written = __atomic_load_n(cell, __ATOMIC_ACQUIRE);
    const Tick newest = last_mark;
    const Tick behind = static_cast<uint32_t>(static_cast<uint32_t>(newest) - written);
    return std::max<Tick>(finished, behind <= newest ? newest - behind : 0);
  }
  // Under `lock`.
  template <class Visit>
  void each_access(Tick command, const Visit& visit) const {
    const auto end = static_cast<uint32_t>(command + 1 != commands.next ? commands[command + 1].first_access
                                                                        : accesses.next);
    for (uint32_t number = commands[command].first_access; number != end; ++number) visit(accesses[number]);
  }

  // A call on a stream may block while another thread's does. So the program's calls count themselves in, and
  // memguard holds the stream for one of its own only while there are none.
  [[gnu::always_inline]] void enter() {
    if ((callers_.fetch_add(1, std::memory_order_acquire) & kHeld) != 0) [[unlikely]] {
      wait_for_holder();
    }
  }
  void leave() { callers_.fetch_sub(1, std::memory_order_release); }
  unsigned callers() const { return callers_.load(std::memory_order_acquire) & ~kHeld; }
  bool try_hold() {
    unsigned none = 0;
    return callers_.compare_exchange_strong(none, kHeld);
  }
  void release(bool and_enter = false) {
    callers_.fetch_sub(kHeld - (and_enter ? 1 : 0), std::memory_order_release);
  }

  // What every command needs comes first. Any thread may read what is atomic or relaxed.
  std::atomic<uint64_t> key{0};  // 0 once the stream has been destroyed
  const StreamSet bit;
  Relaxed<StreamSet> peers;  // the streams that its work waits for unasked, by way of the legacy stream
  Relaxed<Tick> tick;
  Relaxed<uint64_t> next_mark_time{1};  // 0 if a thread is waiting, and wants one before any work
  Relaxed<Tick> last_opaque;
  Relaxed<bool> may_be_stalled;       // since the last mark, by something that takes as long as it likes
  Relaxed<bool> marks_before_opaque;  // a race could not be told for want of one
  SpinLock lock;                      // of the rings

 private:
  static constexpr unsigned kHeld = 1U << 31;
  [[gnu::noinline]] void wait_for_holder() const;
  std::atomic<unsigned> callers_{0};

 public:
  alignas(64) Ring<Command> commands{1};
  Ring<MemoryAccess> accesses{0};

  const StreamId id;
  RisingTick finished;        // the host is surely after it
  RisingTick presumed;        // and may be after this
  Relaxed<Tick> last_unread;  // the newest kernel whose arguments could not be read
  Relaxed<const uint32_t*> mark;
  Relaxed<Tick> last_mark;
  // For the thread that holds the stream.
  Address mark_on_device = 0;
  Tick done_at_last_mark = 0;
  unsigned marks_since_it_moved = 0;

  std::deque<Rows> rows;  // under `lock`, and numbered up to `last_rows`
  uint32_t last_rows = 0;

  // Under the schedule's lock.
  StreamName name;
  Handle owner = 0;  // the context whose memory it uses: for a green context, the primary one
  int device = kNoDevice;
  bool blocking = true;
  Relaxed<Tick> unseen_wait;  // the last command that waits for something that cannot be followed
  Tick indexed = 0;
  Clock clock;  // what its next work is after, apart from its peers' newest
};

}  // namespace memguard
