// Takes hazards to the pipeline, and proves them for it: a hazard is a race if its earlier work is still
// running, and ends without the later call. The wait that shows this is also the repair.
#pragma once

#include <map>

#include "interpose/pipeline/pipeline.h"
#include "interpose/races/waits.h"

namespace memguard {

// The call in which a hazard comes to light.
struct LaterCall {
  CallSite site;
  Library& library;
  const UpperLibrary* upper = nullptr;
  // If the call is a download that waits for its bytes: that, and what makes the call.
  const Transfer* download = nullptr;
  const FunctionRef<Status()>* forward = nullptr;
  Waits::Time start = std::chrono::steady_clock::now();
};

class Races {
 public:
  Races(Runtime& runtime, Schedule& schedule, Backend& backend, Waits& waits)
      : runtime_(runtime), schedule_(schedule), backend_(backend), waits_(waits) {}

  struct Outcome {
    bool is_race = false;
    bool given_up = false;         // now or before
    std::optional<Status> status;  // if the call has been refused, or has had to be forwarded here
  };
  // Use it shielded.
  Outcome settle(const LaterCall& call, Hazard hazard);
  // Whether that code is in one of the vendor's libraries.
  bool is_vendors(Address code);

  std::atomic<int> host_functions{0};  // that are queued or running

 private:
  // What is known of two lines that race.
  struct Pair {
    enum class State : uint8_t {
      open,
      guilty,     // a download whose bytes have differed
      outlasted,  // it is reported without a wait
      left_alone,
    };
    // One call stands for all, so that the pair is one finding.
    std::string_view call;
    StackId stack = kNoStack;
    StackId partner = kNoStack;
    bool in_python = false;
    State state = State::open;
  };
  using PairKey = std::tuple<uint64_t, uint64_t, Rule, bool>;
  static constexpr size_t kMostPairs = 100'000;

  static PairKey key_of(const Hazard& hazard);
  std::optional<Pair> known_pair(const Hazard& hazard);
  Pair new_pair(const LaterCall& call, const Hazard& hazard);
  void remember(const Hazard& hazard, const Pair& pair);
  bool is_within_a_library(const Hazard& hazard);
  bool may_be_race(ThreadState& thread, Hazard& hazard);
  bool prove(const LaterCall& call, Hazard& hazard, Pair& pair, Action action, Outcome& outcome);
  bool wait(const LaterCall& call, Hazard& hazard, Pair& pair);
  bool download_differs(const LaterCall& call, Hazard& hazard, Pair& pair, Action action, Outcome& outcome);
  std::optional<std::string> sample(const Transfer& download, Address pointer);

  Runtime& runtime_;
  Schedule& schedule_;
  Backend& backend_;
  Waits& waits_;
  std::mutex mutex_;
  std::map<PairKey, Pair> pairs_;
  std::map<Address, bool> callers_;  // whether each is the vendor's
};

}  // namespace memguard
