// Notices, by a few sampled bytes, that the CPU has changed the pinned source of an upload that has not yet
// run.
#pragma once

#include "interpose/races/races.h"

namespace memguard {

class Uploads {
 public:
  struct Sample {
    Touch source;  // its first row
    Issuer issuer;
    Tick tick = 0;  // 0 for an empty place
    uint64_t digest = 0;
    uint64_t functions_ended = 0;
  };

  Uploads(Runtime& runtime, Schedule& schedule, Waits& waits, Races& races)
      : runtime_(runtime), schedule_(schedule), waits_(waits), races_(races) {}

  // Before an upload: checks the earlier ones of that lane from the same bytes. Gives nothing if queued work
  // may write them.
  std::optional<Sample> sample(const LaterCall& call, size_t lane, const Touch& source, const Issuer& issuer);
  // After it, with its tick.
  void keep(ThreadState& thread, size_t lane, const Sample& sample);
  // Before a call that waits, after which nothing could be told any more.
  void check(const LaterCall& call) {
    if (lanes_.load(std::memory_order_relaxed) != 0) check_all(call);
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
  // Some run unseen, so that no change proves anything.
  void lose_functions() { functions_lost_ = true; }

 private:
  static constexpr size_t kKept = 16;       // for each lane
  static constexpr size_t kMostRacy = 256;  // allocations

  struct alignas(64) Samples {
    std::mutex mutex;
    std::array<Sample, kKept> newest;
    size_t next = 0;
  };

  void check_all(const LaterCall& call);
  void check_lane(const LaterCall& call, size_t lane, const Touch* again);
  bool may_be_functions_work(const Sample& sample, bool uploaded_again);
  void found_changed(const LaterCall& call, size_t lane, const Sample& sample, bool uploaded_again);
  bool is_racy(Range allocation);

  Runtime& runtime_;
  Schedule& schedule_;
  Waits& waits_;
  Races& races_;
  std::atomic<LaneSet> lanes_{0};  // that may have samples
  std::atomic<uint64_t> functions_ended_{0};
  std::atomic<int> running_with_argument_{0};
  std::atomic<int> running_without_{0};
  std::atomic<bool> functions_lost_{false};
  std::atomic<bool> any_racy_{false};
  std::mutex racy_mutex_;
  std::vector<Range> racy_;  // uploads from these finish before they return
  std::array<Samples, kLanes> samples_;
};

}  // namespace memguard
