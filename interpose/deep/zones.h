// Paints red zones, has the GPU look at them in the program's own streams, and reports what it has found.
// Nothing is written to a zone after its painting, and nobody waits for an answer but a blocking free and an
// ending. Use it within a Scope, shielded.
#pragma once

#include <deque>
#include <unordered_map>

#include "analysis/order/zone_layout.h"
#include "interpose/deep/deep.h"
#include "interpose/races/ordering.h"

namespace memguard {

class Zones {
 public:
  static Zones& of(Runtime& runtime, Library& library);
  Zones(Runtime& runtime, Library& library);

  // `stream` is the allocation's own, if it is stream-ordered.
  void paint(ThreadState& thread, const Record& allocation, const Stream& stream);
  // Of the allocations that the work, which has just been queued, was given.
  void check_after(ThreadState& thread, const deep::Queued& work);
  void check_before_free(ThreadState& thread, Address address, const Stream& stream, const Issuer& issuer);
  // Reports what the GPU has answered so far.
  void collect(ThreadState& thread);

  // These two surround a call that may end a context, and with it the memory of its answers.
  void before_ending(ThreadState& thread, Handle context, const Issuer& issuer);
  void after_ending() { --endings_; }
  void context_ended(Handle context);

 private:
  // With more answers outstanding in a context, launches go unchecked, and a later check finds their writes.
  static constexpr size_t kAnswers = 8192;

  struct Zoned {
    Record record;
    Handle context = 0;
    StreamId stream = 0;  // of its painting
    Tick painted = 0;
    uint64_t asked_with = 0;          // the number of the last work that it was checked after
    std::unique_ptr<ZoneBytes> seen;  // once they have changed
  };
  struct Check {
    std::shared_ptr<Zoned> allocation;
    uint64_t number = 0;
    Overrun::Found found = Overrun::Found::after_launch;
    Issuer issuer;
    StreamName stream;
    std::shared_ptr<const std::vector<KernelNode>> nodes;
    ZoneAnswer* answer = nullptr;
  };
  // What memguard has made in a context.
  struct Station {
    Handle stream = 0;
    std::vector<ZoneAnswer*> unused;
    std::unordered_map<uint64_t, std::deque<Check>> pending;  // by their streams' keys
  };

  Stream own_stream(Handle context);
  bool finish(const Stream& own);
  bool is_painted(const Zoned& allocation, const StreamState* stream);
  void ask(std::vector<Check> checks, const Stream& stream, uint64_t key);
  void ask_now(ThreadState& thread, std::vector<Check> checks);
  void check_all(ThreadState& thread, Handle context, const Issuer& issuer);
  void collect(ThreadState& thread, std::optional<uint64_t> key);
  static void at_exit();

  Runtime& runtime_;
  Library& library_;
  Backend& backend_;
  Ordering& ordering_;
  std::atomic<int> endings_{0};
  std::once_flag exit_handler_;
  std::mutex making_mutex_;  // of a station
  std::mutex mutex_;
  uint64_t last_number_ = 0;
  std::unordered_map<Address, std::shared_ptr<Zoned>> allocations_;
  std::map<Handle, Station> stations_;
};

}  // namespace memguard
