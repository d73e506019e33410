// HIP does not tell truly what a copy node holds, so copies are noted as they are captured, and followed to
// their graph and its launches.
#include "interpose/calls/graph_calls.h"
#include "interpose/calls/tracker.h"
#include "interpose/frontends/hip/backend.h"
#include "interpose/races/ordering.h"

namespace memguard::hip {
namespace {

constinit std::atomic<int> g_open_captures{0};

// Scratch memory that a graph uses. Not every release keeps a graph's user objects for its executables.
class Hold {
 public:
  explicit Hold(std::atomic<bool>& held) : held_(&held) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    if (held_ != nullptr) *held_ = false;
  }
  void keep_for_good() { held_ = nullptr; }

 private:
  std::atomic<bool>* held_;
};
using Holds = std::vector<std::shared_ptr<Hold>>;

struct Captures {
  explicit Captures(Runtime&) {}

  struct Open {
    StreamHandle stream;
    std::vector<Use> nodes;
    Holds holds;
  };

  std::mutex mutex;
  std::map<uint64_t, Open> open;  // by capture id
  std::map<Graph, std::vector<Use>> finished;
  std::map<const void*, Holds> holds;  // by graph or executable
};

// `work` runs under a lock, so it must not call the runtime.
void with_captures(ThreadState& thread, FunctionRef<void(Captures&)> work) {
  static constinit PerProcess<Captures> all;
  shielded(*thread.runtime, [&] {
    Captures& captures = all.get(*thread.runtime);
    const std::lock_guard lock(captures.mutex);
    work(captures);
    const auto open = static_cast<int>(captures.open.size());
    thread.runtime->open_captures += open - g_open_captures.exchange(open, std::memory_order_relaxed);
  });
}

std::optional<uint64_t> capture_id(const Tracker& tracker, const Route& call, StreamHandle stream) {
  return tracker ? capture_of({address_of(stream), false, call.per_thread}) : std::nullopt;
}

template <class... Rest>
Status begin_capture(const Route& call, StreamHandle stream, Rest... rest) {
  const Tracker tracker(call);
  std::unique_lock<std::mutex> no_questions;
  if (tracker && tracker.thread().follows_work)
    shielded(tracker.runtime(), [&] {
      no_questions = Ordering::of(tracker.runtime(), tracker.backend()).waits.hold_questions();
    });
  const Status status = call(stream, rest...);
  const std::optional<uint64_t> id = status == 0 ? capture_id(tracker, call, stream) : std::nullopt;
  if (id) with_captures(tracker.thread(), [&](Captures& captures) { captures.open[*id] = {stream}; });
  return status;
}

Status end_capture(const Route& call, StreamHandle stream, Graph* out) {
  const Tracker tracker(call);
  const std::optional<uint64_t> id = capture_id(tracker, call, stream);
  const Status status = call(stream, out);
  if (!tracker) return status;
  ++tracker.runtime().captures_ended;
  with_captures(tracker.thread(), [&](Captures& captures) {
    if (id && status == 0 && out != nullptr) {
      Captures::Open& ended = captures.open[*id];
      captures.finished[*out] = std::move(ended.nodes);
      for (const std::shared_ptr<Hold>& hold : ended.holds) captures.holds[*out].push_back(hold);
    }
    // A capture that has been invalidated no longer tells its id.
    std::erase_if(captures.open,
                  [&](const auto& entry) { return id ? entry.first == *id : entry.second.stream == stream; });
  });
  return status;
}

// Whether it has only kernels, copies, fills and allocations. ROCm 5 numbers the types of node otherwise.
bool has_plain_order(Graph graph) {
  constexpr std::array kPlain = {0, 1, 2, 5, 10, 11, 12, 13};
  size_t count = 0;
  if (!version().at_least(6) || !layouts_are_known() ||
      real::hipGraphGetNodes(graph, nullptr, &count) != kSuccess)
    return false;
  std::vector<void*> nodes(count);
  if (count != 0 && real::hipGraphGetNodes(graph, nodes.data(), &count) != kSuccess) return false;
  return std::all_of(nodes.begin(), nodes.end(), [&](void* node) {
    int type = 0;
    return real::hipGraphNodeGetType(node, &type) == kSuccess &&
           std::count(kPlain.begin(), kPlain.end(), type) != 0;
  });
}

template <class... Rest>
Status instantiate(const Route& call, GraphExec* out, Graph graph, Rest... rest) {
  Tracker tracker(call);
  return tracker.on_success(call(out, graph, rest...), [&](Table&) {
    std::vector<Use> nodes;
    with_captures(tracker.thread(), [&](Captures& captures) {
      if (const auto found = captures.finished.find(graph); found != captures.finished.end())
        nodes = found->second;
      if (const auto found = captures.holds.find(graph); found != captures.holds.end())
        captures.holds[*out] = found->second;
    });
    const bool unseen = tracker.thread().follows_work && !has_plain_order(graph);
    Graphs::of(tracker.runtime())
        .instantiated(
            address_of(*out),
            {.transfers = std::move(nodes), .opaque = true, .waits_unseen = unseen, .signals = unseen},
            tracker.stack());
  });
}

Status destroy_graph(const Route& call, Graph graph) {
  const Scope scope;
  if (scope)
    with_captures(scope.thread(), [&](Captures& captures) {
      captures.finished.erase(graph);
      captures.holds.erase(graph);
    });
  return call(graph);
}

// Its nodes may be copied into a graph that memguard does not follow.
void keep_all_holds(Captures& captures) {
  for (const auto& entry : captures.holds) {
    for (const std::shared_ptr<Hold>& hold : entry.second) hold->keep_for_good();
  }
}

template <class... Args>
Status copy_nodes(const Route& call, Args... args) {
  const Scope scope;
  if (scope) with_captures(scope.thread(), [](Captures& captures) { keep_all_holds(captures); });
  return call(args...);
}

Status destroy_executable(const Route& call, GraphExec executable) {
  Tracker tracker(call);
  tracker.on_success(0, [&](Table&) {
    Graphs::of(tracker.runtime()).forget(address_of(executable));
    with_captures(tracker.thread(), [&](Captures& captures) { captures.holds.erase(executable); });
  });
  return call(executable);
}

// A graph with a change that memguard does not follow is no longer judged.
template <class Pointer>
struct Change;

template <class... Rest>
struct Change<Error (*)(GraphExec, Rest...)> {
  static Status handler(const Route& call, GraphExec executable, Rest... rest) {
    Tracker tracker(call);
    tracker.on_success(0, [&](Table&) {
      Graphs::of(tracker.runtime()).forget(address_of(executable));
      with_captures(tracker.thread(), [](Captures& captures) { keep_all_holds(captures); });
    });
    return call(executable, rest...);
  }
};

// A node does not say which graph it is in, so all that are not yet instantiated are dropped.
template <class... Rest>
struct Change<Error (*)(void*, Rest...)> {
  static Status handler(const Route& call, void* node, Rest... rest) {
    const Scope scope;
    if (scope)
      with_captures(scope.thread(), [](Captures& captures) {
        for (auto& entry : captures.open) entry.second.nodes.clear();
        captures.finished.clear();
        keep_all_holds(captures);
      });
    return call(node, rest...);
  }
};

}  // namespace

bool any_capture_is_open() { return g_open_captures.load(std::memory_order_relaxed) != 0; }

void hold_for_capture(uint64_t capture, std::atomic<bool>& held) {
  with_captures(*t_thread, [&](Captures& captures) {
    if (const auto found = captures.open.find(capture); found != captures.open.end())
      found->second.holds.push_back(std::make_shared<Hold>(held));
  });
}

void note_if_captured(const Stream& stream, FunctionRef<Transfer()> transfer) {
  const Scope scope;
  const std::optional<uint64_t> id = scope ? capture_of(stream) : std::nullopt;
  if (!id) return;
  const Transfer captured = transfer();
  with_captures(scope.thread(), [&](Captures& captures) {
    const auto found = captures.open.find(*id);
    if (found == captures.open.end()) return;
    std::vector<Use>& nodes = found->second.nodes;
    nodes.push_back({.transfer = captured, .number = nodes.size()});
  });
}

#include "interpose/frontends/hip/captures.inc"

}  // namespace memguard::hip
