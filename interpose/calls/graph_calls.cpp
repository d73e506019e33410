#include "interpose/calls/graph_calls.h"

#include <utility>

#include <unordered_set>

#include "interpose/calls/stream_work.h"
#include "interpose/races/faults.h"

namespace memguard {

Graphs& Graphs::of(Runtime& runtime) {
  static constinit PerProcess<Graphs> graphs;
  return graphs.get(runtime);
}

void Graphs::fill(Executable& executable, GraphContents contents) {
  executable.kernels = std::make_shared<std::vector<KernelNode>>(std::exchange(contents.kernels, {}));
  executable.contents = std::move(contents);
  executable.addresses.reset();
  executable.sound_at = 0;
}

std::shared_ptr<Graphs::Executable> Graphs::find(Handle handle) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(handle);
  return found != executables_.end() ? found->second : nullptr;
}

void Graphs::instantiated(Handle executable, GraphContents contents, StackId stack) {
  auto made = std::make_shared<Executable>();
  fill(*made, std::move(contents));
  made->made = stack;
  const std::lock_guard lock(mutex_);
  executables_[executable] = std::move(made);
}

void Graphs::updated(Handle executable, GraphContents contents) {
  // Later updates name the original nodes, and which of the new ones stands for which is not known.
  for (Use& node : contents.transfers) node.node = 0;
  for (KernelNode& node : contents.kernels) node.node = 0;
  if (const std::shared_ptr<Executable> known = find(executable)) fill(*known, std::move(contents));
}

void Graphs::node_updated(Handle executable, Handle node, const Transfer& transfer) {
  const std::shared_ptr<Executable> known = find(executable);
  if (!known) return;
  known->sound_at = 0;
  for (Use& use : known->contents.transfers) {
    if (use.node != node) continue;
    use.transfer = transfer;
    return;
  }
  forget(executable);
}

void Graphs::node_updated(Handle executable, KernelNode node) {
  const std::shared_ptr<Executable> known = find(executable);
  if (!known) return;
  if (known->kernels.use_count() > 1)
    known->kernels = std::make_shared<std::vector<KernelNode>>(*known->kernels);
  known->addresses.reset();
  for (KernelNode& old : *known->kernels) {
    if (old.node != node.node) continue;
    node.number = old.number;
    old = std::move(node);
    return;
  }
  known->kernels->clear();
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

// A model's kernels are given the same few buffers again and again.
void Graphs::find_addresses(Executable& executable) const {
  const std::vector<KernelNode>& nodes = *executable.kernels;
  auto& addresses = executable.addresses.emplace();
  std::unordered_set<Address> seen;
  for (const bool small : {true, false}) {
    for (size_t node = 0; node < nodes.size(); ++node) {
      for (size_t i = 0; i < nodes[node].words.size(); ++i) {
        const Word& word = nodes[node].words[i];
        if (nodes[node].kernel->slot(word.slot).small == small && runtime_.table.may_hold(word.value) &&
            seen.insert(word.value).second)
          addresses.emplace_back(node, i);
      }
    }
  }
}

std::optional<Result> Graphs::check(ThreadState& thread, const Route& route, Executable& executable,
                                    std::vector<Use> doubtful) {
  const uint64_t generation = runtime_.table.generation();
  for (size_t i = 0; executable.sound_at != generation && i < executable.contents.transfers.size(); ++i) {
    const Use& node = executable.contents.transfers[i];
    if (!clear_quickly(runtime_.table, thread.ranges, node.transfer, false).clear) doubtful.push_back(node);
  }
  Pipeline pipeline(
      {{thread, route.name},
       *route.library,
       {.work = Work::graph, .uses = doubtful, .when = When::graph_launch, .instantiated = executable.made}});
  const std::optional<Result> refusal = doubtful.empty() ? std::nullopt : pipeline.before_call();
  // Heap blocks end without a change to the table.
  if (doubtful.empty() || (!pipeline.found_fault() && !thread.deep)) executable.sound_at = generation;
  return refusal;
}

Status Graphs::launch(ThreadState& thread, const Route& route, Handle handle, const Stream& stream,
                      FunctionRef<Status()> forward) {
  StreamWork work(thread, route, stream);
  work.waits_unseen = true;  // unless its nodes are known
  std::optional<Result> refusal;
  shielded(runtime_, [&] {
    const std::shared_ptr<Executable> executable = find(handle);
    if (!executable) return;
    std::vector<Use> stale;
    if (work) {
      const GraphContents& contents = executable->contents;
      work.waits_unseen = contents.waits_unseen;
      work.signals_before = contents.signals_before;
      work.signals_after = contents.signals_after;
      for (const Use& node : contents.transfers) work.add_entry(node.transfer);
      if (!executable->addresses) find_addresses(*executable);
      for (const auto& [node, word] : *executable->addresses)
        work.add_graph_word((*executable->kernels)[node], (*executable->kernels)[node].words[word], stale);
      work.add_graph(executable->kernels);
    }
    refusal = check(thread, route, *executable, std::move(stale));
  });
  if (refusal) return refusal->status;
  thread.table->note_unread_work();
  const Status status = work.run(forward);
  if (status != 0) notice_fault({thread, route.name}, *route.library, status);
  return status;
}

void explain_instantiation(ThreadState& thread, const Route& route, Status status,
                           std::span<const Use> nodes) {
  Pipeline({{thread, route.name}, *route.library, {Work::graph, nodes, {}, When::graph_launch}})
      .after_call(status);
}

}  // namespace memguard
