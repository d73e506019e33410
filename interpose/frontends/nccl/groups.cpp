#include "interpose/frontends/nccl/groups.h"

#include <unordered_set>
#include <utility>

#include "interpose/frontends/nccl/calls.h"

namespace memguard::nccl {
namespace {

using libraries::Invocation;

// A group that is not ended would take in all later calls.
constexpr UpperLibrary kCannotBeRefused{0, status_text};
// Of a group with more, the others' work is left out.
constexpr size_t kMostStreams = 64;

struct Group {
  int depth = 0;
  bool failed = false;
  std::vector<Queued>* work = nullptr;  // no destructor may run when the thread ends
};
constinit thread_local Group t_group __attribute__((tls_model("initial-exec")));

struct Communicators : OnePerProcess<Communicators> {
  explicit Communicators(Runtime&) {}
  bool is_new(Handle communicator) {
    const std::lock_guard lock(mutex);
    return seen.insert(communicator).second;
  }

  std::mutex mutex;
  std::unordered_set<Handle> seen;
};

// NCCL runs a communicator's operations one after the other, whatever their streams, and joins the streams of
// a group. It does so only within the call, too late for the check, so each communicator stands as an event.
void join_streams(ThreadState& thread, std::span<const Queued> all) {
  Runtime& runtime = *thread.runtime;
  Ordering& ordering = Ordering::of(runtime, all[0].route->library->backend(runtime));
  for (size_t round = 0; round < std::min<size_t>(all.size(), 2); ++round) {
    for (const Queued& work : all) {
      if (&work != all.data() && (&work)[-1].communicator == work.communicator &&
          (&work)[-1].stream.handle == work.stream.handle)
        continue;
      if (Communicators::of(runtime).is_new(work.communicator))
        ordering.schedule.event_made(work.communicator, false);
      StreamState* stream = ordering.state_of(thread, work.stream);
      if (stream == nullptr) continue;
      for (const Handle event : {all[0].communicator, work.communicator})
        ordering.schedule.wait(*stream, event);
      for (const Handle event : {all[0].communicator, work.communicator})
        ordering.schedule.record(event, *stream);
    }
  }
}

// `rest` is sorted by stream. The parts are one operation, so none races with the `previous` one.
Status queue_by_stream(ThreadState& thread, const Route& route, std::span<const Queued> rest,
                       StreamState* previous, const UpperLibrary& terms, size_t streams_left,
                       FunctionRef<Status()> forward) {
  if (rest.empty() || streams_left == 0) return forward();
  const Stream stream = rest[0].stream;
  const auto is_others = [&](const Queued& work) { return work.stream.handle != stream.handle; };
  const std::span own = rest.first(std::ranges::find_if(rest, is_others) - rest.begin());
  Submission work(thread, route, &terms);
  const auto describe = [&] {
    work.add_library_call();
    if (previous != nullptr && work.stream() != nullptr)
      work.ordering().schedule.order(*previous, previous->tick, *work.stream(), false);
    for (const Queued& call : own) {
      for (const libraries::Operand& operand : call.operands) add_to(work, operand);
      work.add_effects(StreamCall::effects_of(call.effect));
    }
  };
  return work.run(stream, describe, [&] {
    return queue_by_stream(thread, route, rest.subspan(own.size()), work.stream(), terms, streams_left - 1,
                           forward);
  });
}

Status launch(ThreadState& thread, const Invocation& invocation, std::span<const Queued> all,
              const UpperLibrary& terms) {
  if (all.empty()) return forward_known(thread, invocation);
  shielded_lightly(thread, [&] { join_streams(thread, all); });
  Status answer = 0;
  const Status status = queue_by_stream(thread, invocation.route, all, nullptr, terms, kMostStreams, [&] {
    answer = forward_known(thread, invocation);
    return answer == kInProgress ? 0 : answer;
  });
  if (status != 0) return status;
  shielded_lightly(thread, [&] { join_streams(thread, all); });
  return answer;
}

// Nothing unless this was the outermost group, and its work will run.
std::unique_ptr<std::vector<Queued>> leave_group() {
  if (t_group.depth == 0 || --t_group.depth != 0) return nullptr;
  std::unique_ptr<std::vector<Queued>> all(std::exchange(t_group.work, nullptr));
  if (std::exchange(t_group.failed, false)) all.reset();
  return all;
}

}  // namespace

Status queue(ThreadState& thread, const Invocation& invocation, const Queued& work,
             const UpperLibrary& terms) {
  if (t_group.depth == 0) return launch(thread, invocation, {&work, 1}, terms);
  const Status status = forward_known(thread, invocation);
  if (status != 0 && status != kInProgress) return status;
  shielded_lightly(thread, [&] {
    if (t_group.work == nullptr) t_group.work = new std::vector<Queued>;
    t_group.work->push_back(work);
  });
  return status;
}

bool fail_group() {
  t_group.failed = t_group.depth != 0;
  return t_group.failed;
}

Status start_group(const Invocation& invocation) {
  const Status status = invocation.forward();
  if (status == 0) ++t_group.depth;
  return status;
}

Status end_group(const Invocation& invocation) {
  if (const std::unique_ptr<std::vector<Queued>> all = leave_group()) {
    std::sort(all->begin(), all->end(), [](const Queued& a, const Queued& b) {
      return std::pair(a.stream.handle, a.communicator) < std::pair(b.stream.handle, b.communicator);
    });
    if (const Scope scope; scope) {
      const libraries::LastErrorKeeper keeper(invocation);
      return launch(scope.thread(), invocation, *all, kCannotBeRefused);
    }
  }
  return invocation.forward();
}

Status drop_group(const Invocation& invocation) {
  leave_group();
  return invocation.forward();
}

}  // namespace memguard::nccl
