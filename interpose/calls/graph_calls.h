// Judges the nodes of a graph at launch, by what their addresses hold then.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "analysis/order/kernels/replay.h"
#include "interpose/pipeline/pipeline.h"

namespace memguard {

class Inspection;
class Submission;

struct GraphContents {
  struct EventNode {
    Handle node = 0;
    Handle event = 0;
    bool records = false;  // or else it waits
  };
  std::vector<Use> transfers;
  std::vector<KernelNode> kernels;
  std::vector<EventNode> events;
  // What its other nodes do.
  bool opaque = false;  // a kernel whose arguments are not known
  bool waits_unseen = false;
  bool signals = false;
  bool runs_on_host = false;
  bool allocates = false;
  // A digest of which node depends on which, by their numbers. It is worked out only at the level `deep`.
  size_t shape = 0;
};

class Graphs {
 public:
  static Graphs& of(Runtime& runtime);
  explicit Graphs(Runtime& runtime) : runtime_(runtime) {}

  void instantiated(Handle executable, GraphContents contents, StackId stack);
  // New contents for all nodes, which keep their old handles.
  void updated(Handle executable, GraphContents contents);
  void node_updated(Handle executable, Handle node, const Transfer& transfer);
  void node_updated(Handle executable, KernelNode node);
  void event_updated(Handle executable, Handle node, Handle event);
  // Also for a change that memguard does not follow: such a graph is no longer judged.
  void forget(Handle executable);

  // A doubtful fill is judged when its graph is instantiated, and the finding names the call that made it.
  void note_if_captured(ThreadState& thread, const Route& route, const Transfer& fill);
  // For a fill of a graph that the driver has rejected. `rebuild` puts the pieces of a plan in the node's
  // place. Nothing if this node is not at fault.
  std::optional<Result> judge_fill(ThreadState& thread, const Route& route, const Transfer& fill,
                                   FunctionRef<Status(const RepairJob&)> rebuild);

  // Each launch of a graph becomes its kernels, where they are known.
  std::vector<InFlight> with_nodes(std::span<const InFlight> commands);

  // Within a Scope.
  Status launch(ThreadState& thread, const Route& route, Handle handle, const Stream& stream,
                FunctionRef<Status()> forward);

 private:
  struct Executable {
    Executable(Table& table, GraphContents all, StackId stack);

    GraphContents contents;
    std::shared_ptr<Inspection> inspection;     // at the level `deep`, from its first launch on
    std::unordered_map<Handle, size_t> places;  // of nodes, among its kernels or its transfers
    Replay replay;
    StackId made = kNoStack;
    uint64_t sound_at = 0;  // the table's generation when its transfers were last found sound
    // Each launch comes after the one before, in any stream.
    StreamState* last_stream = nullptr;
    Tick last_tick = 0;
  };

  std::shared_ptr<Executable> find(Handle handle);
  void describe(ThreadState& thread, const Route& route, Submission& work, Handle handle,
                Executable& executable, std::vector<Use>& stale);
  std::optional<Result> check(ThreadState& thread, const Route& route, Executable& executable,
                              std::vector<Use> doubtful);

  Runtime& runtime_;
  std::mutex mutex_;
  // The vendors forbid using one executable graph from two threads at once, so its contents need no lock.
  std::map<Handle, std::shared_ptr<Executable>> executables_;
  std::map<Address, std::pair<std::string_view, StackId>> captured_fills_;  // by their first bytes
};

// For a graph that the driver would not instantiate. Call it within a Scope.
void explain_instantiation(ThreadState& thread, const Route& route, Status status,
                           std::span<const Use> nodes);

// The handler of a vendor's launch call.
template <class Executable, class StreamType>
Status launch_graph(const Route& call, Executable executable, StreamType stream) {
  const Scope scope;
  const auto forward = [&] { return call(executable, stream); };
  Graphs* graphs = nullptr;
  if (scope) shielded(*scope.thread().runtime, [&] { graphs = &Graphs::of(*scope.thread().runtime); });
  if (graphs == nullptr) return forward();
  return graphs->launch(scope.thread(), call, address_of(executable),
                        {address_of(stream), false, call.per_thread}, forward);
}

}  // namespace memguard
