// A Submission's steps. Its copies and its judging are in submission_checks.cpp.
#include "interpose/calls/commands/submission.h"

#include "interpose/calls/faults.h"
#include "interpose/deep/deep.h"
#include "interpose/deep/fills.h"

namespace memguard {

void Submission::open(const Stream& stream) {
  ordering_ = upper_ != nullptr ? &Ordering::of(*thread_.runtime, route_.library->backend(*thread_.runtime))
                                : &Ordering::of(thread_, *route_.library);
  handle_ = stream;
  stream_ = ordering_->state_of(thread_, stream, key_);
  list_.start(*thread_.table, stream_ != nullptr ? stream_->bit : 0);
}

// A kernel that is given no address can neither write nor wait.
void Submission::add_launch(const Kernel& kernel, Handle function, const LaunchValues& values) {
  command_.kernel = &kernel;
  launches_ = true;
  if (thread_.in_library) return;
  kernel.read(values, thread_.arguments);
  for (const KernelArgument& argument : thread_.arguments) list_.add(kernel.slot(argument.slot), argument);
  if (kernel.may_write_unseen()) thread_.table->note_unread_work();
  const auto is_address = [](const MemoryAccess& access) { return access.address != 0; };
  if (kernel.may_be_opaque() && (!kernel.has_layout() || std::ranges::any_of(list_.all(), is_address)))
    command_.flags |= Command::kOpaque;
  Inspector* inspector = Inspector::of(thread_, route_.library);
  if (inspector == nullptr) return;
  shielded(*thread_.runtime, [&] {
    if (stream_ == nullptr) return inspector->captured(kernel, values);
    add_inspection(*inspector, inspector->for_launch(thread_, kernel, function, values, handle_, *stream_));
  });
}

void Submission::add_inspection(Inspector& inspector, std::shared_ptr<Inspection> inspection) {
  if (inspection) inspected_.emplace(Inspected{inspector, std::move(inspection)});
}

void Submission::add_graph(Handle graph, bool opaque) {
  command_.subject = graph;
  command_.flags |= Command::kGraph | (opaque ? Command::kOpaque : 0);
  launches_ = true;
}

void Submission::queue() {
  if (settled_) return;
  // A library's copy is known by the call that the program has made.
  command_.call = thread_.in_library && extras_.transfer != nullptr ? thread_.library_call : &route_.name;
  command_.caller = t_caller;
  if (!thread_.in_library)
    thread_.last_site = thread_.runtime->stacks.site(thread_.stacks, address_of(command_.kernel));
  command_.site = thread_.last_site;
  command_.serial = thread_.table->ticket();
  if (stream_ == nullptr) return keep_captured();
  judge();
  if (settled_) return;
  if (Fills* fills = list_.rivals() != 0 ? Fills::of(thread_, route_.library) : nullptr)
    fills->keep_clear(thread_, *stream_, list_);
  Inspector* inspector = command_.has(Command::kOpaque) ? Inspector::of(thread_, route_.library) : nullptr;
  auto patches = inspector != nullptr ? inspector->hold_patches() : std::shared_lock<std::shared_mutex>();
  if (may_mark_ && Marks::is_due(*stream_, launches_, command_.has(Command::kOpaque)))
    ordering_->marks.place(*stream_, handle_);
  stream_->enter();
  entered_ = true;
  tick_ = ordering_->schedule.queue(*stream_, key_, command_, list_);
  patches = {};
  if (tick_ == 0) inspected_.reset();
  if (inspected_ && inspected_->inspector.begin(thread_, inspected_->inspection, handle_, *stream_, tick_,
                                                command_.issuer()))
    t_offers = inspected_->inspection.get();
}

// A launch that blocks returns its own fault. Any other call that fails has queued nothing.
Status Submission::close(Status status) {
  if (std::exchange(entered_, false)) stream_->leave();
  const bool own_fault = status != 0 && tick_ != 0 && launches_ && ordering_->backend.traits.launches_block &&
                         ordering_->backend.is_gpu_fault(status);
  if (inspected_ && std::exchange(t_offers, nullptr) != nullptr && (status == 0 || own_fault)) {
    shielded(*thread_.runtime,
             [&] { inspected_->inspector.end(thread_, *inspected_->inspection, *stream_); });
  }
  if (tick_ != 0 && status == 0) shielded_lightly(thread_, [&] { follow_through(); });
  if (tick_ != 0 && status != 0 && !own_fault) stream_->cancel(tick_);
  if (status != 0 && !settled_ && upper_ == nullptr)
    notice_fault({thread_, route_.name}, *route_.library, status, own_fault ? key_ : 0);
  return status;
}

void Submission::follow_through() {
  Schedule& schedule = ordering_->schedule;
  StreamState& stream = *stream_;
  const Kernel* kernel = command_.kernel;
  // A library's own commands come after that of its call.
  const Tick newest = upper_ != nullptr ? stream.tick : Relaxed(tick_);
  if ((effects_ & (kReturnsWhenDone | kWaitsForEarlier)) != 0)
    schedule.pass(stream, newest, (effects_ & kReturnsWhenDone) != 0 ? newest : tick_ - 1);
  // That a graph's launch blocks too is not promised.
  if (command_.has(Command::kGraph) && ordering_->backend.traits.launches_block)
    ordering_->waits.ask(thread_, stream.id, tick_);
  if ((effects_ & kSignals) != 0) schedule.signal(stream);
  each_stream(extras_.bound_to,
              [&](StreamId other) { schedule.order(stream, tick_, schedule[other], false); });
  if (kernel != nullptr && !kernel->has_layout() && command_.has(Command::kOpaque))
    stream.last_unread = tick_;
  if (command_.has(Command::kOnHost) ||
      (kernel != nullptr && !thread_.in_library && !command_.has(Command::kOpaque) &&
       (kernel->takes_no_address() || kernel->may_be_opaque())))
    stream.set(StreamState::kMayBeStalled);
  if (sample_) {
    sample_->tick = tick_;
    ordering_->uploads.keep(thread_, stream, *sample_);
  }
  if (!thread_.deep) return;
  shielded(*thread_.runtime, [&] {
    if ((effects_ & (kReturnsWhenDone | kWaitsForEarlier)) != 0) deep::waited(thread_, *route_.library);
    Inspector* inspector = extras_.transfer != nullptr ? Inspector::of(thread_, route_.library) : nullptr;
    if (inspector != nullptr) inspector->copied(*extras_.transfer);
    // A graph's copy may run long after other nodes have told the CPU to go on.
    if ((effects_ & kReturnsWhenDone) == 0 && kernel == nullptr && !command_.has(Command::kGraph))
      deep::queued(thread_, *route_.library, {stream, tick_, command_.issuer(), list_});
  });
}

}  // namespace memguard
