#include "interpose/calls/copy_calls.h"

#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"
#include "interpose/calls/commands/submission.h"
#include "interpose/calls/faults.h"
#include "interpose/calls/graph_calls.h"

namespace memguard {
namespace {

Result guard(ThreadState& thread, const Route& route, const Operation& operation,
             std::optional<Status> answered, FunctionRef<Status()> forward) {
  Pipeline pipeline({{thread, route.name}, *route.library, operation});
  const Result result = answered ? pipeline.after_call(*answered) : pipeline.run(forward);
  if (result.status != 0) notice_fault({thread, route.name}, *route.library, result.status);
  const std::span<const Use> uses = operation.uses;
  trace_call(thread, route, result.status, [&] {
    return uses.size() == 1 ? transfer_text(uses[0].transfer, {})
                            : count_text(uses.size(), "entry", "entries");
  });
  return result;
}

Status judge_batch(ThreadState& thread, const Route& route, const Stream& stream, size_t count,
                   FunctionRef<std::optional<BatchEntry>(size_t)> entry_at, FunctionRef<Status()> forward,
                   size_t* failed_index) {
  bool readable = true;
  bool clear = !thread.tracing;
  bool first_write = false;
  for (size_t i = 0; i < count && readable; ++i) {
    const std::optional<BatchEntry> entry = entry_at(i);
    const Clearance clearance =
        entry && clear ? clear_quickly(*thread.table, thread.ranges, entry->transfer, thread.stages_peers)
                       : Clearance{};
    readable = entry.has_value();
    clear = clearance.clear && !entry->doubtful;
    first_write = first_write || clearance.first_write;
  }
  thread.copies.add(readable ? count : 1);
  if (!readable) thread.table->note_unread_work();  // it writes where memguard cannot see

  std::optional<Status> answered;
  if (clear || !readable) answered = forward();
  if (answered == 0 && !(readable && first_write)) return 0;

  std::vector<Use> uses;
  shielded(*thread.runtime, [&] {
    for (size_t i = 0; i < count && readable; ++i) {
      const BatchEntry entry = entry_at(i).value_or(BatchEntry{});
      uses.push_back({.transfer = entry.transfer, .read_source_now = entry.read_source_now});
    }
  });
  const Result result = guard(thread, route, {Work::batch, uses, stream}, answered, forward);
  if (failed_index != nullptr && (result.failed_use || result.repaired))
    *failed_index = result.failed_use.value_or(SIZE_MAX);
  return result.status;
}

}  // namespace

Status guard_transfer(ThreadState& thread, const Route& route, const Transfer& transfer,
                      std::optional<Status> answered, FunctionRef<Status()> forward) {
  Use use{transfer};
  use.transfer.stream.per_thread = route.per_thread;
  const Result result =
      guard(thread, route, {Work::transfer, {&use, 1}, use.transfer.stream}, answered, forward);
  if (result.status == 0 && !result.repaired && transfer.is_fill() && !transfer.stream.blocking)
    shielded(*thread.runtime,
             [&] { Graphs::of(*thread.runtime).note_if_captured(thread, route, use.transfer); });
  return result.status;
}

UsualCommand::Place append_copy(ThreadState& thread, const Route& route, Handle stream, bool blocking,
                                Address to, Address from, Size size) {
  if (!UsualCommand::is_possible(thread, *route.library) || thread.in_library) return {};
  Ordering& ordering = *thread.met.ordering;
  if (ordering.backend.traits.waits_readily ||
      (stream <= kPerThreadStream && thread.table->has_several_contexts()))
    return {};
  if (blocking) shielded_lightly(thread, [&] { ordering.uploads.check(thread, route); });
  return UsualCommand::append(
      thread, route, stream,
      {.most_accesses = 2, .may_mark = false}, [&](Appender & appender) __attribute__((always_inline)) {
        return (from == 0 || appender.add(from, size, kReadSlot)) && appender.add(to, size, kWriteSlot);
      });
}

Status submit_transfer(ThreadState& thread, const Route& route, const Transfer& transfer,
                       const FunctionRef<Status()>& forward) {
  Submission work(thread, route);
  return work.run(
      transfer.stream, [&] { work.add_transfer(transfer, forward); }, forward);
}

Status guard_node(ThreadState& thread, const Route& route, const Transfer& transfer,
                  FunctionRef<Status()> forward) {
  const Use use{transfer};
  return guard(thread, route, {Work::node, {&use, 1}, {}, When::captured}, std::nullopt, forward).status;
}

Status guard_batch(ThreadState& thread, const Route& route, const Stream& stream, size_t count,
                   FunctionRef<std::optional<BatchEntry>(size_t)> entry_at, FunctionRef<Status()> forward,
                   size_t* failed_index) {
  Submission work(thread, route);
  const auto describe = [&] {
    for (size_t i = 0; i < count; ++i) {
      const std::optional<BatchEntry> entry = entry_at(i);
      if (!entry) break;
      if (entry->read_source_now) {
        work.add_source_read_now(entry->transfer);
      } else {
        work.accesses().add(entry->transfer, Side::source);
      }
      work.accesses().add(entry->transfer, Side::destination);
    }
  };
  return work.run(stream, describe,
                  [&] { return judge_batch(thread, route, stream, count, entry_at, forward, failed_index); });
}

}  // namespace memguard
