#include "interpose/engine/graphs.h"

#include "analysis/explain/transfers.h"
#include "analysis/text.h"
#include "interpose/engine/witness.h"

namespace memguard {

Graphs& Graphs::of(Runtime& runtime) {
  static constinit PerProcess<Graphs> graphs;
  return graphs.get(runtime);
}

void Graphs::instantiated(Handle executable, std::vector<GraphNode> nodes, StackId stack) {
  auto made = std::make_shared<Executable>();
  made->nodes = std::move(nodes);
  made->made = stack;
  const std::lock_guard lock(mutex_);
  executables_[executable] = std::move(made);
}

// The vendors forbid using one executable graph from two threads at once, so its nodes need no lock.
void Graphs::updated(Handle executable, std::vector<GraphNode> nodes) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) return;
  // Later updates name the original nodes, and which of the new ones stands for which is not known.
  for (GraphNode& node : nodes) node.node = 0;
  found->second->nodes = std::move(nodes);
  found->second->sound_at = 0;
}

void Graphs::node_updated(Handle executable, Handle node, const Transfer& transfer) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) return;
  found->second->sound_at = 0;
  for (GraphNode& known : found->second->nodes) {
    if (known.node == node) return void(known.transfer = transfer);
  }
  executables_.erase(found);
}

void Graphs::forget(Handle executable) {
  const std::lock_guard lock(mutex_);
  executables_.erase(executable);
}

std::optional<Status> Graphs::judge(ThreadState& thread, const Route& route, Handle handle) {
  std::unique_lock lock(mutex_);
  const auto found = executables_.find(handle);
  if (found == executables_.end()) return std::nullopt;
  const std::shared_ptr<Executable> held = found->second;
  lock.unlock();

  Executable& executable = *held;
  const uint64_t generation = runtime_.table.generation();
  if (executable.sound_at == generation) return std::nullopt;
  Backend& backend = route.library->backend(runtime_);
  Witness witness(runtime_.table, backend);
  for (const GraphNode& node : executable.nodes) {
    if (clear_quickly(runtime_.table, thread.ranges, node.transfer, false).clear) continue;
    for (const Side side : {Side::destination, Side::source}) {
      const std::optional<Verdict> verdict = witness.missing(node.transfer, side);
      // Memory that the graph allocates for itself is in no range until it runs.
      if (!verdict || verdict->cause == Cause::nowhere) continue;
      CallSite site(thread, route.name);
      const bool refuse = runtime_.reporter.action_for(verdict->rule, site) == Action::refuse;
      const Status refusal = backend.refusal(*verdict);
      runtime_.reporter.report(
          verdict->rule, refuse ? Outcome::refused : Outcome::reported, site, [&](Finding& finding) {
            finding.say("node " + std::to_string(node.number) + " of the graph (" + hex_text(node.node) +
                        "):");
            const Places places = witness.places(node.transfer);
            explain_transfer(finding, runtime_.table.view(), node.transfer, places, *verdict);
            if (executable.made != kNoStack)
              finding.citations.push_back({"instantiated at", executable.made});
            if (refuse) finding.result = refusal;
            finding.conclude(refuse ? "Refused with error " + std::to_string(refusal) + "; no node has run."
                                    : "Launched unchanged.");
          });
      if (refuse) return refusal;
    }
  }
  executable.sound_at = generation;
  return std::nullopt;
}

Status guard_graph_launch(ThreadState& thread, const Route& route, Handle executable,
                          FunctionRef<Status()> forward) {
  std::optional<Status> refusal;
  shielded(*thread.runtime, [&] { refusal = Graphs::of(*thread.runtime).judge(thread, route, executable); });
  if (refusal) return *refusal;
  thread.table->note_launch();
  const Status status = forward();
  if (status != 0) notice_failure(thread, route, status);
  return status;
}

}  // namespace memguard
