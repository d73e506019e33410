// Judges the copy and fill nodes of a graph at launch, by what their addresses hold then.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "interpose/engine/pipeline.h"

namespace memguard {

class Graphs {
 public:
  static Graphs& of(Runtime& runtime);
  explicit Graphs(Runtime& runtime) : runtime_(runtime) {}

  void instantiated(Handle executable, std::vector<Use> nodes, StackId stack);
  // New contents for all nodes, which keep their old handles.
  void updated(Handle executable, std::vector<Use> nodes);
  void node_updated(Handle executable, Handle node, const Transfer& transfer);
  // Also for a change that memguard does not follow: such a graph is no longer judged.
  void forget(Handle executable);

  // A doubtful fill is judged when its graph is instantiated, and the finding names the call that made it.
  void note_if_captured(ThreadState& thread, const Route& route, const Transfer& fill);
  // For a fill of a graph that the driver has rejected. `rebuild` puts the pieces of a plan in the node's
  // place. Nothing if this node is not at fault.
  std::optional<Result> judge_fill(ThreadState& thread, const Route& route, const Transfer& fill,
                                   FunctionRef<Status(const RepairJob&)> rebuild);

  // The status with which its launch must be refused, if any.
  std::optional<Status> check(ThreadState& thread, const Route& route, Handle handle);

 private:
  struct Executable {
    std::vector<Use> nodes;
    StackId made = kNoStack;
    std::atomic<uint64_t> sound_at{0};  // the table's generation when it was last found sound
  };

  Runtime& runtime_;
  std::mutex mutex_;
  std::map<Handle, std::shared_ptr<Executable>> executables_;
  std::map<Address, std::pair<std::string_view, StackId>> captured_fills_;  // by their first bytes
};

// Call these within a Scope. The first is for a graph that the driver would not instantiate.
void explain_instantiation(ThreadState& thread, const Route& route, Status status,
                           std::span<const Use> nodes);
Status guard_graph_launch(ThreadState& thread, const Route& route, Handle executable,
                          FunctionRef<Status()> forward);

// The handler of a vendor's launch call.
template <class Executable, class StreamType>
Status launch_graph(const Route& call, Executable executable, StreamType stream) {
  const Scope scope;
  const auto forward = [&] { return call(executable, stream); };
  return scope ? guard_graph_launch(scope.thread(), call, address_of(executable), forward) : forward();
}

}  // namespace memguard
