#include "interpose/engine/graphs.h"

#include "interpose/engine/faults.h"

namespace memguard {

Graphs& Graphs::of(Runtime& runtime) {
  static constinit PerProcess<Graphs> graphs;
  return graphs.get(runtime);
}

void Graphs::instantiated(Handle executable, std::vector<Use> nodes, StackId stack) {
  auto made = std::make_shared<Executable>();
  made->nodes = std::move(nodes);
  made->made = stack;
  const std::lock_guard lock(mutex_);
  executables_[executable] = std::move(made);
}

// The vendors forbid using one executable graph from two threads at once, so its nodes need no lock.
void Graphs::updated(Handle executable, std::vector<Use> nodes) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) return;
  // Later updates name the original nodes, and which of the new ones stands for which is not known.
  for (Use& node : nodes) node.node = 0;
  found->second->nodes = std::move(nodes);
  found->second->sound_at = 0;
}

void Graphs::node_updated(Handle executable, Handle node, const Transfer& transfer) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) return;
  found->second->sound_at = 0;
  for (Use& known : found->second->nodes) {
    if (known.node != node) continue;
    known.transfer = transfer;
    return;
  }
  executables_.erase(found);
}

void Graphs::forget(Handle executable) {
  const std::lock_guard lock(mutex_);
  executables_.erase(executable);
}

void Graphs::note_if_captured(ThreadState& thread, const Route& route, const Transfer& fill) {
  constexpr size_t kMostFills = 4096;
  if (fill.extent.linear() || !route.library->backend(runtime_).questions.is_capturing(fill.stream)) return;
  const StackId stack = CallSite(thread, route.name).stack();
  const std::lock_guard lock(mutex_);
  if (captured_fills_.size() == kMostFills) captured_fills_.clear();
  captured_fills_[fill.destination.base] = {route.name, stack};
}

std::optional<Result> Graphs::judge_fill(ThreadState& thread, const Route& route, const Transfer& fill,
                                         FunctionRef<Status(const RepairJob&)> rebuild) {
  if (fill.extent.linear() || clear_quickly(runtime_.table, thread.ranges, fill, false).clear)
    return std::nullopt;
  std::unique_lock lock(mutex_);
  const auto known = captured_fills_.find(fill.destination.base);
  const CallSite site = known != captured_fills_.end()
                            ? CallSite(thread, known->second.first, known->second.second)
                            : CallSite(thread, route.name);
  lock.unlock();

  const Use use{fill};
  const auto in_pieces = [&](RepairJob& job) {
    job.plan = plan(runtime_.table.view(), job.transfer, {});
    return RepairResult{.status = rebuild(job)};
  };
  Pipeline pipeline({.site = site,
                     .library = *route.library,
                     .operation = {Work::transfer, {&use, 1}, {}, When::graph_launch},
                     .rebuild = in_pieces});
  if (const std::optional<Result> settled = pipeline.before_call()) return settled;
  return pipeline.found_fault() ? std::optional(pipeline.after_call(kInvalidArgument)) : std::nullopt;
}

std::optional<Status> Graphs::check(ThreadState& thread, const Route& route, Handle handle) {
  std::unique_lock lock(mutex_);
  const auto found = executables_.find(handle);
  if (found == executables_.end()) return std::nullopt;
  const std::shared_ptr<Executable> held = found->second;
  lock.unlock();

  Executable& executable = *held;
  const uint64_t generation = runtime_.table.generation();
  if (executable.sound_at == generation) return std::nullopt;
  std::vector<Use> doubtful;
  for (const Use& node : executable.nodes) {
    if (!clear_quickly(runtime_.table, thread.ranges, node.transfer, false).clear) doubtful.push_back(node);
  }
  Pipeline pipeline(
      {{thread, route.name},
       *route.library,
       {.work = Work::graph, .uses = doubtful, .when = When::graph_launch, .instantiated = executable.made}});
  if (const std::optional<Result> refused = pipeline.before_call()) return refused->status;
  if (!pipeline.found_fault()) executable.sound_at = generation;
  return std::nullopt;
}

void explain_instantiation(ThreadState& thread, const Route& route, Status status,
                           std::span<const Use> nodes) {
  Pipeline({{thread, route.name}, *route.library, {Work::graph, nodes, {}, When::graph_launch}})
      .after_call(status);
}

Status guard_graph_launch(ThreadState& thread, const Route& route, Handle executable,
                          FunctionRef<Status()> forward) {
  std::optional<Status> refusal;
  shielded(*thread.runtime, [&] { refusal = Graphs::of(*thread.runtime).check(thread, route, executable); });
  if (refusal) return *refusal;
  thread.table->note_launch();
  const Status status = forward();
  if (status != 0) notice_fault({thread, route.name}, *route.library, status);
  return status;
}

}  // namespace memguard
