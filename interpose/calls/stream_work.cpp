#include "interpose/calls/stream_work.h"

#include "interpose/deep/deep.h"
#include "interpose/deep/freed_tensors.h"

namespace memguard {
namespace {

// What is not known to be on a device may be on the host, where a copy waits for more.
bool may_be_on_host(const Transfer& transfer, Side side, uint32_t flags) {
  if (!transfer.addresses(side)) return false;
  return flags != 0 ? flag::device(flags) == kNoDevice : transfer[side].claim != Claim::device;
}

// A CPU that polls may learn from this write how far the stream has come.
bool may_be_flag(const Transfer& transfer, uint32_t flags) {
  const Size width = transfer.extent.width;
  return (flags & flag::kHost) != 0 && width <= kFlagSize && transfer.extent.linear() &&
         std::has_single_bit(width);
}

}  // namespace

StreamWork::StreamWork(ThreadState& thread, const Route& route, const std::optional<Stream>& stream,
                       const UpperLibrary* upper)
    : thread_(thread),
      route_(route),
      upper_(upper),
      stream_(stream.value_or(Stream{})),
      touches_(std::move(thread.touches)) {
  queued_.issuer.call = &route.name;
  if (!thread.follows_work) return;
  shielded_lightly(thread, [&] {
    Ordering& ordering = Ordering::of(thread, *route.library);
    const std::optional<Schedule::Seat> seat = stream ? ordering.seat_of(thread, *stream) : Schedule::Seat{};
    if (!seat) return;
    seat_ = *seat;
    ordering_ = &ordering;
  });
}

StreamWork::~StreamWork() {
  touches_.clear();
  thread_.touches = std::move(touches_);
}

template <class Step>
void StreamWork::if_ordered(const Step& step) {
  if (ordering_ != nullptr && ordering_->backend.traits.shows_order) shielded_lightly(thread_, step);
}

void StreamWork::add_side(const Transfer& transfer, Side side) {
  if_ordered([&] { touches().add(transfer, side); });
}

void StreamWork::add_entry(const Transfer& transfer) {
  if_ordered([&] {
    touches().add(transfer, Side::source);
    const uint32_t to = touches().add(transfer, Side::destination);
    signals_after = signals_after || may_be_flag(transfer, to);
  });
}

void StreamWork::add_transfer(const Transfer& transfer) {
  if (transfer.extent.empty()) return;
  if_ordered([&] {
    const uint32_t from = touches().add(transfer, Side::source);
    const bool has_source = !touches_.empty();
    const uint32_t to = touches().add(transfer, Side::destination);
    const bool from_host = may_be_on_host(transfer, Side::source, from);
    const bool to_host = may_be_on_host(transfer, Side::destination, to);
    const bool staged = from_host && from == 0 && !to_host;
    if (transfer.stream.blocking) {
      if (from_host || to_host) done_ = staged ? Done::earlier_work : Done::all;
      if (ordering_->backend.traits.blocking_calls_always_wait) done_ = Done::all;
    } else if (to_host && (to == 0 || ((to & flag::kHost) != 0 && from_host &&
                                       (from == 0 || (from & flag::kHost) != 0)))) {
      done_ = Done::all;
    } else if (staged && (transfer.extent.bytes() > kStagedUpload ||
                          ordering_->backend.traits.blocking_calls_always_wait)) {
      done_ = Done::earlier_work;
    }
    if (done_ == Done::all && has_source && !from_host && to_host && transfer.extent.linear()) {
      touches_[0].awaited = true;
      download_ = &transfer;
    }
    if (done_ == Done::nothing && has_source && (from & flag::kPinned) != 0)
      upload_ = Range::of(touches_[0].bytes.begin, transfer.extent.width);
    signals_after = may_be_flag(transfer, to);
  });
}

void StreamWork::add_end(Range range) {
  if_ordered([&] { touches().add_end(range); });
}

void StreamWork::add_launch(const Kernel& kernel, std::span<const Touch> touches,
                            std::span<const Word> words) {
  queued_.issuer.kernel = &kernel;
  queued_.words = words;
  touches_.assign(touches.begin(), touches.end());
}

void StreamWork::add_graph_word(const KernelNode& node, const Word& word, std::vector<Use>& stale) {
  if (node.kernel->is_collective()) return;
  const Address before = &word != node.words.data() ? (&word - 1)->value : 0;
  if (touches().add_word(node.kernel->slot(word.slot), word, before, false) != Touches::Named::ended) return;
  Use& use = stale.emplace_back(use_of(*node.kernel, word));
  use.number = node.number;
  use.node = node.node;
}

std::optional<Status> StreamWork::before_call(FunctionRef<Status()> forward) {
  Runtime& runtime = *thread_.runtime;
  Schedule& schedule = ordering_->schedule;
  Issuer& issuer = queued_.issuer;
  if (returns_when_done) done_ = Done::all;
  const bool doubtful = !waits_unseen && schedule.may_conflict(seat_, touches_);
  if (issuer.kernel != nullptr || queued_.nodes != nullptr || doubtful ||
      (!touches_.empty() && done_ != Done::all && touches_[0].how != Touch::How::end))
    issuer.site = runtime.stacks.site(thread_.stacks, address_of(issuer.kernel));

  for (const Touch& touch : touches_) {
    if (!touch.host || touch.how == Touch::How::read) continue;
    ordering_->uploads.forget(touch.exact() ? touch.bytes : touch.owner);
    signals_after = signals_after || !touch.exact();
  }
  if (done_ != Done::nothing) ordering_->uploads.check(call());
  std::optional<Status> status;
  if (doubtful) {
    std::vector<Hazard> hazards = schedule.hazards(seat_, touches_);
    for (Hazard& hazard : hazards) hazard.later.issuer = issuer;
    if (thread_.deep)
      shielded(runtime, [&] { FreedTensors::of(runtime).take(thread_, *ordering_, hazards); });
    if (!hazards.empty())
      shielded(runtime, [&] { status = ordering_->races.settle(call(), std::move(hazards), forward); });
  }
  if (!upload_.empty()) {
    Touch source = touches_[0];
    source.bytes = upload_;
    source.rows = nullptr;
    sample_ = ordering_->uploads.sample(call(), seat_.lane->number, source, issuer);
  }
  if (done_ != Done::nothing) moment_ = schedule.after_stream(seat_);
  return status;
}

void StreamWork::after_call() {
  Schedule& schedule = ordering_->schedule;
  for (const Touch& touch : touches_) {
    if (touch.how == Touch::How::end) schedule.forget(touch);
  }
  if (moment_) schedule.pass(*moment_);
  if (moment_ && thread_.deep) shielded(*thread_.runtime, [&] { deep::waited(thread_, *route_.library); });
  if (seat_.lane == nullptr || done_ == Done::all) return;
  if (signals_before) schedule.signal(seat_);
  if (waits_unseen) schedule.wait_unseen(seat_);
  queued_.touches = touches_;
  const Tick tick = schedule.queue(seat_, queued_);
  if (signals_after) schedule.signal(seat_);
  if (sample_ && tick != 0) {
    sample_->tick = tick;
    ordering_->uploads.keep(thread_, seat_.lane->number, *sample_);
  }
  if (thread_.deep)
    shielded(*thread_.runtime, [&] { deep::queued(thread_, route_, stream_, seat_, tick, queued_); });
}

Status StreamWork::run(FunctionRef<Status()> forward) {
  if (ordering_ == nullptr) return forward();
  std::optional<Status> settled;
  shielded_lightly(thread_, [&] { settled = before_call(forward); });
  const Status status = settled ? *settled : forward();
  // A launch that blocks returns its own fault.
  if (status == 0 || (queued_.issuer.kernel != nullptr && ordering_->backend.is_gpu_fault(status)))
    shielded_lightly(thread_, [&] { after_call(); });
  return status;
}

}  // namespace memguard
