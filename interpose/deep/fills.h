// Fills new device memory with the pattern by which a read of unwritten bytes is told. A fill that lands late
// would destroy data, so wherever that is not ruled out there is none. Use it within a Scope, shielded.
#pragma once

#include <deque>

#include "interpose/deep/inspector.h"

namespace memguard {

class Fills {
 public:
  // Null unless kernels are checked for such reads.
  static Fills* of(ThreadState& thread, const Library* library = nullptr);
  Fills(Runtime& runtime, Inspector& inspector)
      : runtime_(runtime),
        inspector_(inspector),
        ordering_(Ordering::of(runtime, inspector.library().backend(runtime))) {}

  // `stream` is the allocation's own, if it is stream-ordered.
  void allocation(ThreadState& thread, const Record& made, const Stream& stream);
  // A framework's, which belongs to that stream.
  void block(ThreadState& thread, Range bytes, Handle stream);
  // Holds work of another stream until the fills of its blocks are done. It races with older work in any
  // case, and the repair of that must not leave it under a fill.
  void keep_clear(ThreadState& thread, const StreamState& stream, const AccessList& accesses);

 private:
  struct Queued {
    Range bytes;
    StreamId stream = 0;
    Tick tick = 0;
  };

  Status fill(Range bytes, const Stream& stream);
  void fill_now(ThreadState& thread, Range bytes, Handle context,
                FunctionRef<std::optional<Stream>()> stream);
  bool is_graph_trees(StackId site);

  Runtime& runtime_;
  Inspector& inspector_;
  Ordering& ordering_;
  Waits::Patience patience_{std::chrono::milliseconds(2)};
  std::mutex mutex_;
  std::deque<Queued> queued_;
  std::unordered_map<StackId, bool> graph_trees_sites_;
};

}  // namespace memguard
