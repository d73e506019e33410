// A command that must be judged before it enters its stream, or that orders more than its stream does.
#pragma once

#include "interpose/deep/inspector.h"
#include "interpose/races/ordering.h"

namespace memguard {

// Larger uploads from pageable memory do not fit the driver's staging buffer, and wait for their stream.
inline constexpr Size kStagedUpload = kMiB;

// Make it within a Scope. At the level `copies` it only forwards.
//
//     Submission work(thread, route);
//     return work.run(stream, [&] { work.accesses().add(bytes, how); }, [&] { return call(arguments...); });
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
    if (inspected_) t_offers = nullptr;
  }

  // `describe` tells of the work, by the methods below. `forward` may leave the Scope.
  template <class Describe, class Forward>
  Status run(const Stream& stream, const Describe& describe, const Forward& forward) {
    if (thread_.follows_work) {
      shielded_lightly(thread_, [&]() {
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
  void add_launch(const Kernel& kernel, Handle function, const LaunchValues& values);
  void add_library_call() { launches_ = true; }
  void add_graph(Handle graph, bool opaque);
  // Its kernels are to note their accesses there.
  void add_inspection(Inspector& inspector, std::shared_ptr<Inspection> inspection);
  const Stream& handle() const { return handle_; }
  void add_host_function() { command_.flags |= Command::kOnHost; }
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
    StreamSet bound_to = 0;  // the streams whose later work may be after it
    bool reads_source_now = false;
  };

  struct Inspected {
    Inspector& inspector;
    std::shared_ptr<Inspection> inspection;
  };

  void open(const Stream& stream);
  void queue();
  Status close(Status status);

  const Stamp* add_side(const Transfer& transfer, Side side);
  void join_other_contexts(const Transfer& transfer);
  void keep_captured();
  void judge();
  void judge_stale();
  void judge_missed_capture();
  void judge_host_memory();
  void judge_hazards();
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
  Extras extras_;
  std::optional<Uploads::Sample> sample_;
  std::optional<Inspected> inspected_;
};

}  // namespace memguard
