// The steps of every command. What only some need is in submission_checks.cpp.
#include "interpose/calls/submission.h"

#include "interpose/calls/faults.h"
#include "interpose/deep/deep.h"

namespace memguard {

void Submission::open(const Stream& stream) {
  ordering_ = &Ordering::of(thread_, *route_.library);
  handle_ = stream;
  stream_ = ordering_->state_of(thread_, stream, key_);
  list_.start(*thread_.table, stream_ != nullptr ? stream_->bit : 0);
}

// A kernel that is given no address can neither write nor wait, but may take as long as it likes.
void Submission::add_unknown(const Kernel& kernel) {
  if (kernel.takes_no_address()) {
    has_sequel_ = true;
    return;
  }
  thread_.table->note_unread_work();
  if (kernel.maker() != Maker::program) return;
  const auto is_address = [](const MemoryAccess& access) { return access.address != 0; };
  if (!kernel.has_layout() || std::ranges::any_of(accesses().all(), is_address))
    command_.flags |= Command::kOpaque;
  has_sequel_ = !kernel.has_layout() || !command_.has(Command::kOpaque);
}

void Submission::add_graph(Handle graph, bool opaque, const std::shared_ptr<std::vector<KernelNode>>& nodes) {
  command_.graph = graph;
  if (opaque) command_.flags |= Command::kOpaque;
  launches_ = true;
  extras_.nodes = &nodes;
}

void Submission::queue() {
  if (stream_ == nullptr || settled_) [[unlikely]] {
    return stream_ == nullptr ? keep_captured() : void();
  }
  Runtime& runtime = *thread_.runtime;
  const AccessList& list = list_;
  Issuer& issuer = command_.issuer;
  issuer.call = &route_.name;
  issuer.caller = t_caller;
  if (!thread_.in_library) thread_.last_site = runtime.stacks.site(thread_.stacks, address_of(issuer.kernel));
  issuer.site = thread_.last_site;
  command_.serial = thread_.table->ticket();
  if (list.rivals() != 0 || list.has_suspects() || list.meets(Stamp::kHost | Stamp::kManaged) ||
      effects_ != 0 || !ordering_->is_plain || ordering_->schedule.needs_catching_up(*stream_) ||
      runtime.open_captures.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    judge();
  }
  if (settled_) return;

  const bool marks = may_mark_ && Marks::is_due(*stream_, launches_, command_.has(Command::kOpaque));
  if (marks && stream_->try_hold()) [[unlikely]] {
    return enter_with_mark();
  }
  stream_->enter();
  entered_ = true;
  tick_ = ordering_->schedule.queue(*stream_, key_, command_, list);
}

// No other thread's command may come between the mark and this one's place in the ring.
void Submission::enter_with_mark() {
  struct Release {
    ~Release() { stream.release(true); }
    StreamState& stream;
  };
  entered_ = true;
  const Release release{*stream_};
  if (ordering_->marks.place(*stream_, handle_)) command_.flags |= Command::kMarked;
  tick_ = ordering_->schedule.queue(*stream_, key_, command_, list_);
}

// A launch that blocks returns its own fault. Any other call that fails has queued nothing.
void Submission::conclude(Status status) {
  const bool own_fault = status != 0 && tick_ != 0 && launches_ && ordering_->backend.traits.launches_block &&
                         ordering_->backend.is_gpu_fault(status);
  if (tick_ != 0 && status == 0) shielded_lightly(thread_, [&] { follow_through(); });
  if (tick_ != 0 && status != 0 && !own_fault) ordering_->schedule.cancel(*stream_, tick_);
  if (status != 0 && !settled_ && upper_ == nullptr)
    notice_fault({thread_, route_.name}, *route_.library, status, own_fault ? key_ : 0);
}

void Submission::follow_through() {
  Schedule& schedule = ordering_->schedule;
  StreamState& stream = *stream_;
  const Kernel* kernel = command_.issuer.kernel;
  // A library's own commands come after that of its call.
  const Tick newest = upper_ != nullptr ? stream.tick : Relaxed(tick_);
  if ((effects_ & (kReturnsWhenDone | kWaitsForEarlier)) != 0)
    schedule.pass(stream, newest, (effects_ & kReturnsWhenDone) != 0 ? newest : tick_ - 1);
  if ((effects_ & kSignals) != 0) schedule.signal(stream);
  each_stream(extras_.bound_to,
              [&](StreamId other) { schedule.order(stream, tick_, schedule[other], false); });
  if (kernel != nullptr && !kernel->has_layout()) stream.last_unread = tick_;
  if (command_.has(Command::kOnHost) || (kernel != nullptr && list_.all().empty()))
    stream.may_be_stalled = true;
  if (sample_) {
    sample_->tick = tick_;
    ordering_->uploads.keep(thread_, stream, *sample_);
  }
  if (!thread_.deep) return;
  shielded(*thread_.runtime, [&] {
    if ((effects_ & (kReturnsWhenDone | kWaitsForEarlier)) != 0) deep::waited(thread_, *route_.library);
    if ((effects_ & kReturnsWhenDone) != 0 && !launches_) return;
    deep::queued(thread_, *route_.library,
                 {handle_, stream, tick_, command_.issuer, list_,
                  extras_.nodes != nullptr ? *extras_.nodes : nullptr});
  });
}

}  // namespace memguard
