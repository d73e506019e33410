// Notices, by a few sampled bytes, that the CPU has changed the pinned source of an upload that has not yet
// run.
#pragma once

#include <map>

#include "interpose/races/races.h"

namespace memguard {

class Uploads {
 public:
  struct Sample {
    Range bytes;  // the source's first row
    Range allocation;
    Issuer issuer;
    uint64_t digest = 0;
    uint64_t functions_ended = 0;
    Tick tick = 0;
    bool by_request = false;  // the program has asked cuBLAS for this very copy
  };

  Uploads(Runtime& runtime, Schedule& schedule, Waits& waits, Races& races)
      : runtime_(runtime), schedule_(schedule), waits_(waits), races_(races) {}

  // Before an upload: checks the stream's earlier ones from the same bytes, and completes the sample. False
  // if queued work may write the bytes, or let the CPU do so first.
  bool take(ThreadState& thread, const Route& call, StreamState& stream, const Stamp& source, Sample& sample);
  // After it, with its tick.
  void keep(ThreadState& thread, StreamState& stream, const Sample& sample);
  // Before a call that waits, after which nothing could be told any more. One that only asks may be in a
  // loop.
  [[gnu::always_inline]] void check(ThreadState& thread, const Route& call, bool only_asks = false) {
    if (streams_.load(std::memory_order_relaxed) != 0) check_all(thread, call, only_asks);
  }
  // These bytes may change by right, or are about to end.
  void forget(Range range);

  // A host function may fill a source too.
  void function_starts(const void* argument) {
    ++(argument != nullptr ? running_with_argument_ : running_without_);
  }
  void function_ends(const void* argument) {
    ++functions_ended_;
    --(argument != nullptr ? running_with_argument_ : running_without_);
  }

 private:
  static constexpr size_t kMostRacy = 256;  // allocations

  struct alignas(64) Samples {
    using ByAddress = std::map<Address, Sample>;
    SpinLock lock;
    ByAddress all;  // they do not overlap
    ByAddress::node_type spare;
    size_t next_sweep = 0;
    Waits::Time next_asked_check;

    ByAddress::iterator first_from(Address address);
    ByAddress::iterator drop(ByAddress::iterator sample);
  };

  [[gnu::noinline]] void check_all(ThreadState& thread, const Route& call, bool only_asks);
  bool has_changed(ThreadState& thread, StreamId stream, const Sample& sample) const;
  bool may_be_functions_work(const Sample& sample, bool uploaded_again);
  void found_changed(ThreadState& thread, const Route& call, StreamId stream, const Sample& sample,
                     bool uploaded_again);
  bool is_racy(Range allocation);

  Runtime& runtime_;
  Schedule& schedule_;
  Waits& waits_;
  Races& races_;
  std::atomic<StreamSet> streams_{0};  // that may have samples
  std::atomic<uint64_t> functions_ended_{0};
  std::atomic<int> running_with_argument_{0};
  std::atomic<int> running_without_{0};
  std::atomic<bool> any_racy_{false};
  std::mutex racy_mutex_;
  std::map<Address, bool> racy_;  // by allocation: whether its uploads still finish before they return
  std::array<Samples, kFollowedStreams> samples_;
};

}  // namespace memguard
