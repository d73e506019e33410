#include "interpose/calls/tracker.h"

#include "analysis/core/text/text.h"
#include "interpose/calls/commands/submission.h"
#include "interpose/calls/faults.h"
#include "interpose/deep/deep.h"
#include "interpose/pipeline/imports.h"
#include "interpose/pipeline/shortages.h"
#include "interpose/repair/scratch.h"

namespace memguard {
namespace {

// The framework whose pool takes this memory, if that tells of no blocks. The line that makes a pool grow is
// not the one that fills it.
std::string_view unseen_pool(const Stack& callers) {
  struct Pool {
    std::string_view owner, module;
    const char* choice;  // a variable, and its values with which each array is an allocation
    std::string_view unpooled;
  };
  constexpr std::array kPools = {Pool{"JAX", "xla_cuda_plugin", "XLA_PYTHON_CLIENT_ALLOCATOR", "platform"},
                                 Pool{"TensorFlow", "libtensorflow_", "TF_GPU_ALLOCATOR", "cuda_malloc"}};
  for (const Pool& pool : kPools) {
    if (callers.empty() || !file_name(callers.front().module).starts_with(pool.module)) continue;
    const char* chosen = std::getenv(pool.choice);
    if (chosen == nullptr || folded(chosen) != pool.unpooled) return pool.owner;
  }
  return {};
}

// Such memory keeps its address for the next launch, and PyTorch frees it whenever its last reference goes.
bool is_graphs_own(const Table& table, Address freed) {
  const std::optional<Record> record = copy_of(table.view().live_at(freed));
  return record && record->kind == Kind::external;
}

}  // namespace

template <class Succeeded, class Failed>
Status Tracker::settle(Status status, Range range, Succeeded succeeded, Failed failed) {
  if (!scope_) return status;
  shielded(runtime(), [&] {
    if (status == 0) {
      succeeded(*thread().table);
    } else if (backend().is_gpu_fault(status)) {
      notice_fault({thread(), call_.name}, *call_.library, status);
    } else if (!backend().is_shutdown(status)) {
      failed(*thread().table);
    }
  });
  trace_call(thread(), call_, status, [&] {
    const std::string size = range.empty() ? "" : size_text(range.size()) + (range.begin != 0 ? " at " : "");
    return size + (range.begin != 0 ? hex_text(range.begin) : "");
  });
  return status;
}

StackId Tracker::stack() { return runtime().stacks.capture(thread().stacks, runtime().options.stack_depth); }

void Tracker::add(Record record) {
  record.vendor = backend().traits.vendor;
  if (is_device_memory(record) && !Policy::of(runtime()).ignores(Rule::host_access))
    backend().watch_cpu(*call_.library, record.vendor);
  if (record.kind == Kind::external) return thread().table->add(record);
  publish_device(runtime(), backend(), record.device);
  const bool may_be_pools =
      record.size >= kMiB &&
      (record.kind == Kind::plain || record.kind == Kind::managed || record.kind == Kind::handle);
  const Stack callers = may_be_pools ? StackStore::nearest_callers(thread().stacks) : Stack{};
  if (may_be_pools && g_pool_may_grow != nullptr) g_pool_may_grow(callers);
  const std::string_view pool = record.kind != Kind::handle ? unseen_pool(callers) : "";
  record.made =
      pool.empty()
          ? stack()
          : runtime().stacks.adopt({{.function = std::string(pool), .file = std::string(kUnseenPool)}});
  thread().refused_size = 0;
  thread().table->add(record);
  if (is_memory(record.kind)) thread().allocations.add();
  if (thread().deep) deep::made(thread(), *call_.library, record, stream_);
}

// Only a runtime that may crash needs to be asked first.
std::optional<Result> Tracker::check_ending(const Operation& operation) {
  bool needed = false;
  if (scope_) shielded(runtime(), [&] { needed = backend().traits.predicts; });
  return needed ? Pipeline(call_of(operation)).before_call() : std::nullopt;
}

// For an ending that waits for no stream but its own, if it has one.
Result Tracker::end_in_order(Range range, const std::optional<Stream>& stream,
                             FunctionRef<Status()> forward) {
  if (!scope_) return {forward()};
  Submission work(thread(), call_);
  const auto describe = [&] {
    work.accesses().add_end(range);
    work.ordering().uploads.forget(range);
  };
  const Status status = stream ? work.run(*stream, describe, forward) : work.run_on_host(range, forward);
  return {status, false, work.was_refused() ? std::optional<size_t>(0) : std::nullopt};
}

Result Tracker::free_in_order(const FreeCall& free, FunctionRef<Status()> forward, const Stream& stream) {
  if (!scope_ || !thread().follows_work || free.address == 0) return {forward()};
  const Table::Entry entry = thread().ranges.find(*thread().table, free.base);
  const bool known =
      (entry.flags & (flag::kLive | flag::kMapping)) == flag::kLive && entry.range.begin == free.base;
  const bool pooled = known && (entry.flags & flag::kStreamOrdered) != 0;
  if (!stream.blocking) {
    const bool is_judged = pooled || (known && !is_graphs_own(*thread().table, free.base));
    return end_in_order(is_judged ? entry.range : Range{}, stream, forward);
  }

  Ordering* ordering = nullptr;
  std::optional<Clock> moment;
  shielded(runtime(), [&] {
    if (pooled && !backend().traits.waits_readily) return;
    ordering = &Ordering::of(runtime(), backend());
    ordering->uploads.check(thread(), call_);
    if (known) ordering->uploads.forget(entry.range);
    moment = ordering->schedule.after_device(flag::device(entry.flags));
    if (!known || (entry.flags & flag::kImported) != 0) moment->doubt();
  });
  if (!moment) return end_in_order(known ? entry.range : Range{}, std::nullopt, forward);
  const Status status = forward();
  if (status != 0) return {status};
  shielded(runtime(), [&] {
    ordering->schedule.pass(*moment);
    if (thread().deep) deep::waited(thread(), *call_.library);
  });
  return {status};
}

void Tracker::explain_mapping(Status status, MappingCall call) {
  if (!backend().is_rejection(status)) return;  // running out of memory is not the program's fault
  call.granule = backend().questions.granule(std::max(backend().questions.device_of({}), 0));
  Pipeline(call_of({.work = Work::mapping, .details = call})).after_call(status);
}

Status Tracker::made(Status status, Record asked, FunctionRef<void(Record&)> complete) {
  return settle(
      status, asked.range(),
      [&](Table&) {
        complete(asked);
        add(asked);
      },
      [&](Table& table) {
        table.note_failure({call_.name, asked.kind, false, status, asked.range(), stack()});
        if (status == kNoMemory) allocation_failed({thread(), call_.name}, backend(), asked);
      });
}

Handle Tracker::context_that_free_waits_for(const FreeCall& free) {
  const std::optional<Record> record = copy_of(thread().table->view().live_at(free.base));
  const bool waits = record && (record->kind == Kind::plain || record->kind == Kind::pitched ||
                                record->kind == Kind::pinned);
  return waits ? record->context : 0;
}

Status Tracker::free(const FreeCall& free, FunctionRef<Status()> forward, const Stream& stream) {
  const Operation operation{.work = Work::free, .details = free};
  const bool has_addresses = !free.kinds.contains(Kind::handle) && !free.kinds.contains(Kind::reservation);
  if (const std::optional<Result> refused = has_addresses ? std::nullopt : check_ending(operation))
    return refused->status;
  const Handle waits_for = scope_ && has_addresses && stream.blocking && ScratchPool::has_surplus()
                               ? context_that_free_waits_for(free)
                               : 0;
  const auto checked = [&] {
    if (scope_ && thread().deep) shielded(runtime(), [&] { deep::before_free(thread(), free.base); });
    return forward();
  };
  const Result ended = has_addresses ? free_in_order(free, checked, stream) : Result{forward()};
  if (ended.failed_use) return ended.status;
  const Status status = ended.status;
  const auto succeeded = [&](Table& table) {
    if (waits_for != 0) ScratchPool::of(runtime(), backend()).give_back(waits_for);
    if (free.address == 0 || (!stream.blocking && backend().questions.is_capturing(stream))) return;
    if (free.kinds.contains(Kind::handle)) return table.release_handle(free.address, ending());
    if (free.kinds.contains(Kind::reservation)) return table.free_reservation(free.address, ending());
    thread().frees.add();
    // Runtimes let some calls free memory of another call's kind, so a success ends whatever is there.
    if (table.free(free.base, ending()) == Kind::import) Imports::of(runtime()).closed(free.base);
  };
  const auto failed = [&](Table&) { Pipeline(call_of(operation)).after_call(status); };
  return settle(status, Range::of(free.address, free.size), succeeded, failed);
}

Status Tracker::mapped(Status status, Range range, uint64_t handle, Size offset) {
  return settle(
      status, range,
      [&](Table&) {
        add({.address = range.begin, .size = range.size(), .handle = handle, .kind = Kind::mapping});
      },
      [&](Table& table) {
        explain_mapping(status, {MappingCall::What::map, range, handle, offset});
        table.note_failure({call_.name, Kind::mapping, false, status, range, stack()});
      });
}

Status Tracker::unmap(Range range, FunctionRef<Status()> forward) {
  const MappingCall call{MappingCall::What::unmap, range};
  if (const std::optional<Result> refused = check_ending({.work = Work::mapping, .details = call}))
    return refused->status;
  const Result ended = end_in_order(range, std::nullopt, forward);
  if (ended.failed_use) return ended.status;
  const Status status = ended.status;
  const auto succeeded = [&](Table& table) {
    table.unmap(range, ending());
    thread().frees.add();
  };
  return settle(status, range, succeeded, [&](Table&) { explain_mapping(status, call); });
}

Status Tracker::access_set(Status status, Range range, FunctionRef<void(Grant)> each_right) {
  return settle(
      status, range,
      [&](Table& table) {
        each_right([&](DeviceMask devices, Access access) { table.set_access(range, devices, access); });
      },
      [&](Table& table) {
        explain_mapping(status, {MappingCall::What::set_access, range});
        table.note_failure({call_.name, Kind::mapping, true, status, range, stack()});
      });
}

Status Tracker::handle_retained(Status status, Address mapped_at, FunctionRef<uint64_t()> handle) {
  return on_success(status, [&](Table& table) { table.retain_handle(handle(), mapped_at, stack()); });
}

Status Tracker::exported(Status status, Address address, std::span<const std::byte> ipc_handle) {
  const Range range = Range::of(address, 0);
  return settle(
      status, range, [&](Table& table) { table.share(address, digest_of_ipc_handle(ipc_handle)); },
      [&](Table&) {
        explain_mapping(status, {MappingCall::What::ipc_export, range});
      });
}

Status Tracker::imported(Status status, std::span<const std::byte> ipc_handle,
                         FunctionRef<void(Record&)> complete) {
  return on_success(status, [&](Table&) {
    Record record{.handle = digest_of_ipc_handle(ipc_handle), .kind = Kind::import, .shared = 1};
    complete(record);
    Imports::of(runtime()).opened(record.address, record.handle);
    add(record);
  });
}

void Tracker::context_ending(Handle context) {
  if (!scope_ || !thread().deep) return;
  shielded(runtime(), [&] { deep::context_ending(thread(), *call_.library, context); });
}

Status Tracker::context_ended(Status status, FunctionRef<uint64_t()> context) {
  return on_success(status, [&](Table& table) {
    const uint64_t ended = context();
    if (ended == 0) return;
    table.end_context(backend().traits.vendor, ended, ending());
    ScratchPool::of(runtime(), backend()).forget(ended);
    backend().actions.forget_context(ended);
    forget_fault(runtime(), ended);
    if (thread().deep) deep::context_ended(thread(), *call_.library, ended);
    if (thread().follows_work) Ordering::of(runtime(), backend()).context_ended(ended);
  });
}

Status Tracker::on_success(Status status, FunctionRef<void(Table&)> work) {
  return settle(status, {}, work, [](Table&) {});
}

}  // namespace memguard
