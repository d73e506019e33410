// At the level `deep` a framework frees each tensor in its stream, where its own allocator would have kept
// the bytes for that stream alone. A program that is right with that allocator may so free a tensor under
// another stream's work. Such a free waits and is no finding: the fault is a write that would have reused the
// bytes.
#pragma once

#include <deque>

#include "interpose/deep/deep.h"
#include "interpose/races/ordering.h"

namespace memguard {

class FreedTensors : public OnePerProcess<FreedTensors> {
 public:
  explicit FreedTensors(Runtime&) {}

  // Takes the hazards of a tensor's free out of the list, and waits for their earlier work.
  void take(ThreadState& thread, Ordering& ordering, std::vector<Hazard>& hazards);
  // A tensor of the same size, in the same stream, stands for the one that would have had the bytes.
  void made(Range tensor, const StreamName& stream);
  // Reports the work if it writes such a tensor, with nothing to order it after the earlier work.
  void queued(ThreadState& thread, Library& library, const deep::Queued& work);
  // The program has waited for something, which cannot be told from the wait at the free.
  void forget();

 private:
  static constexpr size_t kMostKept = 64;

  struct Freed {
    Hazard hazard;
    Range heir;
  };

  std::atomic<bool> any_{false};
  std::mutex mutex_;
  std::deque<Freed> freed_;
};

}  // namespace memguard
