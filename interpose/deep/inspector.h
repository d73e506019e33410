// Has the program's kernels patched, tells each launch its bounds, and keeps its sheet until it has run.
// Nothing is queued after a launch, and nobody waits for an answer but at an ending. Use it within a Scope,
// shielded.
#pragma once

#include <deque>
#include <shared_mutex>

#include "interpose/deep/answers.h"
#include "interpose/races/ordering.h"

namespace memguard {

class Inspector {
 public:
  // Before the driver starts.
  static void start(Runtime& runtime, Library& library, Patcher& patcher);
  // Null unless this process's kernels are checked, and for another vendor's library.
  static Inspector* of(const ThreadState& thread, const Library* library = nullptr);
  Inspector(Runtime& runtime, Library& library, Patcher& patcher);

  Library& library() const { return library_; }

  // These three come before the work enters its stream. The first two give null for work that is not checked.
  std::shared_ptr<Inspection> for_launch(ThreadState& thread, const Kernel& kernel, Handle function,
                                         const LaunchValues& values, const Stream& stream,
                                         StreamState& state);
  std::shared_ptr<Inspection> for_graph(std::span<const KernelNode> nodes, const Stream& stream,
                                        StreamState& state);
  void captured(const Kernel& kernel, const LaunchValues& values);
  // No module is patched while this is held. Hold it until the work is in the schedule.
  std::shared_lock<std::shared_mutex> hold_patches() { return std::shared_lock(patching_); }
  // These two surround the call. The first says whether to offer it in the call.
  bool begin(ThreadState& thread, const std::shared_ptr<Inspection>& inspection, const Stream& stream,
             StreamState& state, Tick tick, const Issuer& issuer);
  void end(ThreadState& thread, Inspection& inspection, StreamState& state);

  // An executable graph holds its kernels as they are when it is made. So each is patched before, or never.
  void patch_for_graph(ThreadState& thread, const Kernel& kernel, Handle function);
  // Adds the bounds that the node had at its capture.
  void describe(KernelNode& node, const LaunchValues& values);

  // Finds their grids, by having the driver `upload` their new executable graph in a stream. Once the
  // program's graph is destroyed, the driver no longer says which node is which.
  void number(ThreadState& thread, std::span<KernelNode> nodes, FunctionRef<void(Handle stream)> upload);
  // One in the current context that waits for no other, or 0.
  Handle own_stream();

  void copied(const Transfer& transfer) { answers_.copied(transfer); }
  // Reports on the launches that have ended. `whole_context` is what a wait for all of a context has passed.
  void collect(ThreadState& thread, const Clock* whole_context = nullptr);
  // The same after a short wait, and then on the others as far as they have come. A context of 0 stands for
  // all.
  void finish(ThreadState& thread, Handle context);
  void faulted(ThreadState& thread, Handle context, const GpuFault& fault);
  void context_ended(Handle context);

  // For the summary; empty if all launches were checked.
  std::string note() const;

 private:
  struct Pending {
    std::shared_ptr<Inspection> inspection;
    Tick tick = 0;
    unsigned evictions = 0;  // of its stream's place, by then
  };
  struct Capture {
    std::shared_ptr<const inside::Given> given;
    bool is_in_a_graph = false;
  };

  std::shared_ptr<Inspection> new_inspection(Handle context);
  bool is_device_free(ThreadState& thread, Handle context);
  bool patch(ThreadState& thread, const KernelCode& code, Handle context, const Stream& stream);
  // These need the lock.
  void take_ended(StreamId stream, const Clock* whole_context, std::vector<Answered>& answered);
  std::vector<Answered> take_unfinished(Handle context);

  Runtime& runtime_;
  Library& library_;
  Patcher& patcher_;
  Ordering& ordering_;
  Answers answers_;
  std::atomic<uint64_t> unchecked_{0};
  std::once_flag exit_handler_;
  std::shared_mutex patching_;
  Waits::Patience patch_patience_{Waits::kLongestForOpaque};
  Waits::Patience end_patience_{Waits::kLongest};
  std::mutex contexts_mutex_;
  std::map<Handle, std::shared_ptr<Sheets>> sheets_;
  std::map<Handle, Handle> own_streams_;
  std::mutex mutex_;
  std::array<std::deque<Pending>, kFollowedStreams> pending_;
  std::array<std::deque<Pending>, kFollowedStreams> lost_;  // whose streams are no longer followed
  std::unordered_map<uint64_t, Capture> captures_;          // by a digest of the kernel and its arguments
};

}  // namespace memguard
