// The newest work of one stream: what it touches, and which kernels it launched.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "analysis/order/clock.h"
#include "analysis/order/kernel.h"
#include "analysis/order/spin_lock.h"
#include "analysis/order/touch.h"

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
};

// A kernel or a graph that may not have finished.
struct Launch {
  static constexpr size_t kWordsKept = 10;
  Issuer issuer;
  Tick tick = 0;
  std::shared_ptr<const std::vector<KernelNode>> nodes;  // of a graph
  uint32_t word_count = 0;
  std::array<Word, kWordsKept> words{};
};

// Keeps the last `kSize` items, each under the number that it was added with. They are numbered from 1.
template <class Item, size_t kSize>
class Ring {
 public:
  Item& add() {
    if (last_ < kSize) [[unlikely]] {
      grow();
    }
    Item& item = items_[last_++ % kSize];
    next_.store(last_ % kSize != 0 ? &item + 1 : items_.data(), std::memory_order_relaxed);
    return item;
  }
  // Any thread may ask for the memory of the next items.
  void prefetch(size_t count) const {
    const Address next = address_of(next_.load(std::memory_order_relaxed));
    for (Address at = next; at < next + count * sizeof(Item) + 63; at += 64)
      __builtin_prefetch(pointer_to(at), 1);
  }
  uint64_t last() const { return last_; }
  // Null if it has been overwritten.
  Item* find(uint64_t number) {
    return number != 0 && number + kSize > last_ ? &items_[(number - 1) % kSize] : nullptr;
  }

 private:
  [[gnu::noinline]] void grow() { items_.emplace_back(); }

  std::vector<Item> items_;
  uint64_t last_ = 0;
  std::atomic<const Item*> next_{nullptr};
};

struct Pending {
  Touch touch;
  Issuer issuer;
  Tick tick = 0;
  uint64_t previous = 0;  // the number of the one before it in its chain
};

struct alignas(64) Lane {
  static constexpr size_t kTouchesKept = 2048;
  // A driver queues about this many before a launch blocks.
  static constexpr size_t kLaunchesKept = 1024;
  static constexpr size_t kChains = 1024;

  // The newest touch of a cell, or of one that shares its chain.
  uint64_t& newest(uint32_t cell) { return chains[cell % kChains]; }

  // Any thread may read these. They change under the schedule's lock; `tick` under the lane's alone.
  size_t number = 0;
  std::atomic<uint64_t> key{0};  // of its stream; 0 if that has been destroyed
  std::atomic<Tick> tick{0};
  std::atomic<LaneSet> peers{0};  // the lanes that its work waits for unasked, by way of the legacy stream
  Clock clock;                    // what its next work is after, apart from the peers' newest

  // Under the schedule's lock.
  StreamName name;
  int device = kNoDevice;
  bool blocking = true;
  Tick unseen_wait = 0;  // the last at which it waited for something that cannot be followed

  // Under its own.
  SpinLock mutex;
  Ring<Pending, kTouchesKept> touches;
  Ring<Launch, kLaunchesKept> launches;
  std::array<uint64_t, kChains> chains{};
};

}  // namespace memguard
