// Protects the pinned pages under queued copies, so that the CPU's access to their bytes is a fault.
#pragma once

#include <list>
#include <set>

#include "interpose/deep/deep.h"
#include "interpose/races/ordering.h"

namespace memguard {

class Watches : public OnePerProcess<Watches> {
 public:
  // Null below the level `deep`.
  static Watches* current() {
    Runtime* runtime = Runtime::current();
    return runtime != nullptr && runtime->options.level == Level::deep ? &of(*runtime) : nullptr;
  }
  explicit Watches(Runtime& runtime) : runtime_(runtime) {}

  // For work that has just been queued.
  void add(Library& library, const deep::Queued& work);
  // The program may have learned that some copies are done.
  void drop_finished();
  void drop(Range range);

  // Takes the CPU's access through the pipeline, for each copy that it races with. False if there is none.
  bool settle(ThreadState& thread, Range bytes, Access access, const std::string_view* call,
              FunctionRef<StackId()> stack);
  // Whether a copy ends there, with more of its allocation after it.
  bool ends_within(Range vector);
  // Keeps the pages open until release(). Gives false if none of them is protected now.
  bool hold(const void* holder, Range bytes);
  void release(const void* holder);
  // It takes no lock, and is false for device memory.
  bool may_have_closed(Address address) const {
    if (!any_ever_ || !runtime_.table.may_hold(address)) return false;
    const uint32_t flags = runtime_.table.sight(address).entry.flags;
    return (flags & flag::kLive) == 0 || (flags & flag::kHost) != 0;
  }
  // Grows whenever pages are opened.
  uint64_t openings() const { return openings_; }

 private:
  // Further copies are only sampled. So is one whose pages have been opened this often for other bytes.
  static constexpr size_t kMostWatches = 1024;
  static constexpr unsigned kMostHolds = 1024;

  struct Watch {
    Library* library;
    Hazard::Party copy;
    StreamId stream;
    Tick tick;
    Range pages;
    Address allocation_end;
    unsigned holds = 0;
  };

  Ordering& ordering_of(const Watch& watch) {
    return Ordering::of(runtime_, watch.library->backend(runtime_));
  }
  Range pages_for(Range bytes);
  // These need the lock.
  void drop_if(FunctionRef<bool(const Watch&)> done);
  void protect(Range pages);

  Runtime& runtime_;
  std::atomic<bool> any_ever_{false};
  std::atomic<size_t> count_{0};
  std::atomic<uint64_t> openings_{0};
  std::mutex mutex_;
  std::list<Watch> watches_;
  std::vector<std::pair<const void*, Range>> holds_;
  std::map<uint64_t, bool> plain_registrations_;  // by serial: whether all their pages were read-write
  std::set<StackId> gated_;                       // sites whose copies have waited for the CPU
};

}  // namespace memguard
