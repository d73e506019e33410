#include "interpose/calls/graph_calls.h"

#include <utility>

#include "interpose/calls/commands/submission.h"

namespace memguard {

namespace {

// PyTorch's graph trees compare their inputs' addresses by themselves.
bool is_replayed_by_graph_tree(ThreadState& thread) {
  StackStore& stacks = thread.runtime->stacks;
  return is_from_graph_tree(stacks.unresolved(stacks.capture_whole(thread.stacks)));
}

// The first node that has the pointer.
void name_node(Use& stale, std::span<const KernelNode> kernels, std::span<const Use> copies) {
  const Address address = stale.transfer.destination.base;
  const auto name = [&](const auto& nodes, const auto& has_pointer) {
    const auto found = std::ranges::find_if(nodes, has_pointer);
    if (found != nodes.end()) std::tie(stale.number, stale.node) = std::tie(found->number, found->node);
  };
  if (stale.pointer->kernel == nullptr) {
    return name(copies, [&](const Use& copy) {
      return copy.transfer.source.base == address || copy.transfer.destination.base == address;
    });
  }
  name(kernels, [&](const KernelNode& node) {
    return node.kernel == stale.pointer->kernel &&
           std::ranges::count(node.arguments, address, &KernelArgument::address) != 0;
  });
}

}  // namespace

Graphs& Graphs::of(Runtime& runtime) {
  static constinit PerProcess<Graphs> graphs;
  return graphs.get(runtime);
}

Graphs::Executable::Executable(Table& table, GraphContents all, StackId stack)
    : contents(std::move(all)), replay(table), made(stack) {
  for (size_t i = 0; i < contents.kernels.size(); ++i) {
    places[contents.kernels[i].node] = i;
    replay.change(contents.kernels[i], 1);
  }
  for (size_t i = 0; i < contents.transfers.size(); ++i) {
    places[contents.transfers[i].node] = i;
    replay.change(contents.transfers[i], 1);
  }
}

std::shared_ptr<Graphs::Executable> Graphs::find(Handle handle) {
  const std::lock_guard lock(mutex_);
  const auto found = executables_.find(handle);
  return found != executables_.end() ? found->second : nullptr;
}

void Graphs::instantiated(Handle executable, GraphContents contents, StackId stack) {
  auto made = std::make_shared<Executable>(runtime_.table, std::move(contents), stack);
  const std::lock_guard lock(mutex_);
  executables_[executable] = std::move(made);
}

// The driver goes on naming the original nodes. Which of the new ones stands for which is known only if the
// two graphs were built alike.
void Graphs::updated(Handle executable, GraphContents contents) {
  const std::shared_ptr<Executable> old = find(executable);
  if (!old) return;
  auto made = std::make_shared<Executable>(runtime_.table, std::move(contents), old->made);
  made->places.clear();
  std::vector<KernelNode>& kernels = made->contents.kernels;
  const bool are_alike =
      made->contents.shape == old->contents.shape && kernels.size() == old->contents.kernels.size();
  for (size_t i = 0; are_alike && i < kernels.size(); ++i) kernels[i].grid = old->contents.kernels[i].grid;
  for (GraphContents::EventNode& node : made->contents.events) node.node = 0;
  made->last_stream = old->last_stream;
  made->last_tick = old->last_tick;
  const std::lock_guard lock(mutex_);
  executables_[executable] = std::move(made);
}

void Graphs::node_updated(Handle executable, Handle node, const Transfer& transfer) {
  const std::shared_ptr<Executable> known = find(executable);
  if (!known) return;
  const auto place = known->places.find(node);
  if (place == known->places.end()) return forget(executable);
  Use& use = known->contents.transfers.at(place->second);
  known->replay.change(use, -1);
  use.transfer = transfer;
  known->replay.change(use, 1);
  known->sound_at = 0;
}

void Graphs::node_updated(Handle executable, KernelNode node) {
  const std::shared_ptr<Executable> known = find(executable);
  if (!known) return;
  const auto place = known->places.find(node.node);
  if (place == known->places.end()) return forget(executable);
  known->inspection.reset();
  KernelNode& old = known->contents.kernels.at(place->second);
  node.number = old.number;
  node.grid = old.grid;
  known->replay.change(node, 1);
  known->replay.change(old, -1);
  old = std::move(node);
}

void Graphs::event_updated(Handle executable, Handle node, Handle event) {
  const std::shared_ptr<Executable> known = find(executable);
  if (!known) return;
  const auto found = std::ranges::find(known->contents.events, node, &GraphContents::EventNode::node);
  if (found == known->contents.events.end()) return forget(executable);
  found->event = event;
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

std::optional<Result> Graphs::check(ThreadState& thread, const Route& route, Executable& executable,
                                    std::vector<Use> doubtful) {
  const uint64_t generation = runtime_.table.generation();
  if (doubtful.empty() && executable.sound_at == generation) return std::nullopt;
  if (!doubtful.empty() && is_replayed_by_graph_tree(thread)) doubtful.clear();
  for (Use& stale : doubtful) name_node(stale, executable.contents.kernels, executable.contents.transfers);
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

std::vector<InFlight> Graphs::with_nodes(std::span<const InFlight> commands) {
  std::vector<InFlight> all;
  for (const InFlight& command : commands) {
    const std::shared_ptr<Executable> graph = command.graph != 0 ? find(command.graph) : nullptr;
    if (!graph || graph->contents.kernels.empty()) {
      all.push_back(command);
      continue;
    }
    // A graph that is replayed without a wait counts once.
    if (!all.empty() && all.back().graph == command.graph && all.back().issuer.site == command.issuer.site)
      continue;
    AccessList list;
    for (const KernelNode& node : graph->contents.kernels) {
      list.start(runtime_.table, 0);
      for (const KernelArgument& argument : node.arguments)
        list.add(node.kernel->slot(argument.slot), argument);
      all.push_back({command.issuer,
                     command.stream,
                     command.graph,
                     node.number,
                     {list.all().begin(), list.all().end()}});
      all.back().issuer.kernel = node.kernel;
    }
  }
  return all;
}

// A node waits for an event, or records it, for only a part of the graph. A host node may fill any source.
void Graphs::describe(ThreadState& thread, const Route& route, Submission& work, Handle handle,
                      Executable& executable, std::vector<Use>& stale) {
  const GraphContents& contents = executable.contents;
  Schedule& schedule = work.ordering().schedule;
  StreamState& stream = *work.stream();
  if (executable.last_stream != nullptr && executable.last_stream != &stream)
    schedule.order(*executable.last_stream, executable.last_tick, stream, true);
  for (const GraphContents::EventNode& node : contents.events) {
    if (!node.records) schedule.wait(stream, node.event, false);
  }
  if (contents.runs_on_host) work.ordering().uploads.forget({0, kLastAddress});
  work.add_effects((contents.waits_unseen ? Submission::kWaitsUnseen : 0) |
                   (contents.signals || contents.runs_on_host ? Submission::kSignals : 0));
  work.add_graph(handle, contents.opaque || contents.runs_on_host || executable.replay.has_opaque_kernel());
  executable.replay.add_to(work.accesses(), stale);
  // The device may give a kernel other arguments than those that are known.
  Inspector* inspector = contents.opaque ? nullptr : Inspector::of(thread, route.library);
  if (inspector == nullptr) return;
  if (!executable.inspection)
    executable.inspection = inspector->for_graph(contents.kernels, work.handle(), stream);
  work.add_inspection(*inspector, executable.inspection);
}

Status Graphs::launch(ThreadState& thread, const Route& route, Handle handle, const Stream& stream,
                      FunctionRef<Status()> forward) {
  thread.table->note_unread_work();
  if (thread.follows_work) thread.launches.add();
  const std::shared_ptr<Executable> executable = find(handle);
  Submission work(thread, route);
  const auto judge = [&](std::vector<Use> stale) {
    if (const std::optional<Result> refusal = check(thread, route, *executable, std::move(stale)))
      work.refuse(refusal->status);
  };
  if (executable && !thread.follows_work) shielded(runtime_, [&] { judge({}); });
  const auto described = [&] {
    std::vector<Use> stale;
    if (executable && work.stream() != nullptr) describe(thread, route, work, handle, *executable, stale);
    if (executable) return judge(std::move(stale));
    work.add_effects(Submission::kWaitsUnseen | Submission::kSignals);
    work.add_graph(handle, true);
  };
  const Status status = work.run(stream, described, forward);
  if (status != 0 || !executable || work.tick() == 0) return status;
  executable->last_stream = work.stream();
  executable->last_tick = work.tick();
  shielded_lightly(thread, [&] {
    for (const GraphContents::EventNode& node : executable->contents.events) {
      if (node.records) work.ordering().schedule.record(node.event, *work.stream(), false);
    }
  });
  return 0;
}

void explain_instantiation(ThreadState& thread, const Route& route, Status status,
                           std::span<const Use> nodes) {
  Pipeline({{thread, route.name}, *route.library, {Work::graph, nodes, {}, When::graph_launch}})
      .after_call(status);
}

}  // namespace memguard
