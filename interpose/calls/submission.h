// The one way by which work enters a stream: copies, launches, graphs and the calls of libraries.
#pragma once

#include "interpose/races/ordering.h"

namespace memguard {

// Make it within a Scope. At the level `copies` it only forwards.
//
//     Submission work(thread, route);
//     return work.run(stream, [&] { work.accesses().add(bytes, how); }, [&] { return call(arguments...); });
//
// The usual command meets only blocks that no other stream has stamped. It is appended to its stream's ring,
// and forwarded. Any other is judged before that, out of line.
class Submission {
 public:
  // Order that the work has beyond its stream's.
  enum Effect : uint8_t {
    kWaitsUnseen = 1,
    kSignals = 1 << 1,          // the host may learn unseen that it is done
    kWaitsForEarlier = 1 << 2,  // the call returns when the stream's earlier work is done
    kReturnsWhenDone = 1 << 3,
  };

  Submission(ThreadState& thread, const Route& route, const UpperLibrary* upper = nullptr)
      : thread_(thread), list_(thread.accesses[thread.in_library]), route_(route), upper_(upper) {}
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  // A thread may be cancelled in the driver.
  ~Submission() {
    if (entered_) stream_->leave();
  }

  // `describe` tells of the work, by the methods below. `forward` may leave the Scope.
  template <class Describe, class Forward>
  [[gnu::always_inline]] Status run(const Stream& stream, const Describe& describe, const Forward& forward) {
    if (thread_.follows_work) [[likely]] {
      shielded_lightly(
          thread_, [&]() __attribute__((always_inline)) {
            open(stream);
            describe();
            queue();
          });
    }
    return close(settled_ ? *settled_ : forward());
  }
  // For an unmap or a free that is in no stream.
  Status run_on_host(Range ended, FunctionRef<Status()> forward);

  Ordering& ordering() const { return *ordering_; }
  AccessList& accesses() const { return list_; }
  // Null under capture.
  StreamState* stream() const { return stream_; }
  // Within `forward`; 0 if the work is not followed.
  Tick tick() const { return tick_; }
  bool was_refused() const { return settled_.has_value(); }

  void add_effects(uint8_t effects) { effects_ |= effects; }
  // The call's only copy or fill, which also decides whether it waits. Both must last until run() returns.
  void add_transfer(const Transfer& transfer, const FunctionRef<Status()>& forward);
  // The kernels that a library launches for a call whose operands are known need no reading.
  [[gnu::always_inline]] void add_launch(const Kernel& kernel, const LaunchValues& values) {
    command_.issuer.kernel = &kernel;
    launches_ = true;
    if (thread_.in_library) return;
    AccessList& list = accesses();
    kernel.each_argument(
        values, [&](const ArgumentSlot& slot, const KernelArgument& argument)
                    __attribute__((always_inline)) { list.add(slot, argument); });
    if (!kernel.is_known()) add_unknown(kernel);
  }
  void add_library_call() { launches_ = true; }
  void add_graph(Handle graph, bool opaque, const std::shared_ptr<std::vector<KernelNode>>& nodes);
  void add_host_function() {
    command_.flags |= Command::kOnHost;
    has_sequel_ = true;
  }
  // A mark would take from a programmatic launch its overlap with the one before.
  void forbid_mark() { may_mark_ = false; }
  // The call has read its source by the time that it returns.
  void add_source_read_now(const Transfer& transfer);
  void refuse(Status status) { settled_ = status; }

 private:
  // What only some commands need.
  struct Extras {
    const Transfer* transfer = nullptr;
    const FunctionRef<Status()>* forward = nullptr;
    const Stamp* pinned_source = nullptr;
    const std::shared_ptr<std::vector<KernelNode>>* nodes = nullptr;
    StreamSet bound_to = 0;  // the streams whose later work may be after it
    bool reads_source_now = false;
  };

  void open(const Stream& stream);
  void queue();
  [[gnu::always_inline]] Status close(Status status) {
    if (entered_) stream_->leave();
    entered_ = false;
    if (status != 0 || has_sequel_) [[unlikely]] {
      conclude(status);
    }
    return status;
  }

  void add_unknown(const Kernel& kernel);
  const Stamp* add_side(const Transfer& transfer, Side side);
  void join_other_contexts(const Transfer& transfer);
  [[gnu::noinline]] void keep_captured();
  [[gnu::noinline]] void judge();
  void judge_stale();
  void judge_missed_capture();
  void judge_host_memory();
  void judge_hazards();
  [[gnu::noinline]] void enter_with_mark();
  [[gnu::noinline]] void conclude(Status status);
  void follow_through();
  LaterCall later_call() const;

  Command command_;
  ThreadState& thread_;
  AccessList& list_;
  const Route& route_;
  const UpperLibrary* upper_;
  Ordering* ordering_ = nullptr;
  StreamState* stream_ = nullptr;
  uint64_t key_ = 0;
  Tick tick_ = 0;
  Stream handle_;
  std::optional<Status> settled_;
  uint8_t effects_ = 0;
  bool launches_ = false;
  bool may_mark_ = true;
  bool entered_ = false;
  bool has_sequel_ = false;
  Extras extras_;
  std::optional<Uploads::Sample> sample_;
};

}  // namespace memguard
