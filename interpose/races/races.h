// Takes hazards through the pipeline. What confirms one is that the earlier work is still running, and what
// repairs it is a wait.
#pragma once

#include <map>
#include <set>

#include "interpose/pipeline/pipeline.h"
#include "interpose/races/waits.h"

namespace memguard {

// The call in which a hazard comes to light.
struct LaterCall {
  ThreadState& thread;
  const Route& route;
  const UpperLibrary* upper = nullptr;
  const Transfer* download = nullptr;  // if the call is one, and waits for its bytes
};

class Races {
 public:
  Races(Runtime& runtime, Backend& backend, Waits& waits)
      : runtime_(runtime), backend_(backend), waits_(waits) {}

  // Gives the call's status if it has been refused, or has had to be forwarded here. Use it shielded.
  std::optional<Status> settle(const LaterCall& call, std::vector<Hazard> hazards,
                               FunctionRef<Status()> forward);
  // For one that cannot be changed any more.
  void report(const LaterCall& call, Hazard hazard);
  // For one whose earlier work has been waited for already, unless it is latent.
  void report_waited(const LaterCall& call, Hazard hazard);
  // For the CPU's access under a copy. A copy that is `gated` does not run before the CPU has gone on, which
  // makes the access right.
  enum class Accessed : uint8_t { raced, gated, cannot_tell };
  Accessed settle_access(ThreadState& thread, Library& library, Hazard hazard);

  std::atomic<int> host_functions{0};  // that are queued or running

 private:
  // What is known of two sites that race.
  struct Pair {
    enum class Proof : uint8_t { none, guilty, harmless };
    // One call stands for all, so that the pair is one finding.
    std::string_view call;
    StackId stack = kNoStack;
    StackId partner = kNoStack;
    bool in_python = false;
    Proof proof = Proof::none;  // for a download
    bool stuck = false;         // a wait has had to be given up
  };
  using PairKey = std::tuple<uint64_t, uint64_t, Rule, bool>;
  static constexpr size_t kMostPairs = 10'000;

  static PairKey key_of(const Hazard& hazard);
  Pair pair_of(const LaterCall& call, const Hazard& hazard);
  void update(const Hazard& hazard, const Pair& pair);
  bool is_persistent(const Hazard& hazard);
  Call call_of(const LaterCall& call, Hazard& hazard, const Pair& pair);
  bool wait(ThreadState& thread, Hazard& hazard, Pair& pair);
  std::optional<uint64_t> digest_of_download(const Transfer& download);
  bool download_differs(const LaterCall& call, Hazard& hazard, Pair& pair, FunctionRef<void()> between);

  Runtime& runtime_;
  Backend& backend_;
  Waits& waits_;
  std::mutex mutex_;
  std::map<PairKey, Pair> pairs_;
  std::set<const Kernel*> persistent_;
};

}  // namespace memguard
