// What a Submission does for copies, and for the commands that it must judge.
#include "analysis/order/kernels/stale.h"
#include "interpose/calls/commands/submission.h"

namespace memguard {
namespace {

using How = MemoryAccess::How;

// What is not known to be on a device may be on the host, where a copy waits for more.
bool may_be_on_host(const Transfer& transfer, Side side, const Stamp* stamp) {
  if (!transfer.addresses(side)) return false;
  return stamp != nullptr ? stamp->has(Stamp::kHost | Stamp::kManaged)
                          : transfer[side].claim != Claim::device;
}

}  // namespace

// An address with no label that the table does not know may be a device variable's.
const Stamp* Submission::add_side(const Transfer& transfer, Side side) {
  const Stamp* stamp = accesses().add(transfer, side);
  const Endpoint& endpoint = transfer[side];
  if (stamp != nullptr || !transfer.addresses(side) || endpoint.claim != Claim::unified ||
      stream_ == nullptr || thread_.table->sight(endpoint.base).entry.record != kNoRecord)
    return stamp;
  Confirmer(*thread_.runtime, ordering_->backend).learn_if_present(endpoint.base);
  return accesses().add(transfer, side);
}

void Submission::add_transfer(const Transfer& transfer, const FunctionRef<Status()>& forward) {
  if (transfer.extent.empty()) return;
  const Stamp* from = add_side(transfer, Side::source);
  const bool has_source = !accesses().all().empty();
  const Stamp* to = add_side(transfer, Side::destination);
  const bool from_host = may_be_on_host(transfer, Side::source, from);
  const bool to_host = may_be_on_host(transfer, Side::destination, to);
  const bool staged = from_host && from == nullptr && !to_host;
  Backend& backend = ordering_->backend;
  if (!transfer.stream.blocking) {
    if (to_host && (to == nullptr ||
                    (to->has(Stamp::kHost) && from_host && (from == nullptr || from->has(Stamp::kHost))))) {
      effects_ |= kReturnsWhenDone;
    } else if (staged && (transfer.extent.bytes() > kStagedUpload || backend.traits.waits_readily)) {
      effects_ |= kWaitsForEarlier;
    }
  } else if (from_host || to_host) {
    effects_ |= staged ? kWaitsForEarlier : kReturnsWhenDone;
  } else if (backend.questions.always_synchronizes(transfer.destination.base) ||
             (from != nullptr && backend.questions.always_synchronizes(transfer.source.base))) {
    effects_ |= kReturnsWhenDone;
  }
  extras_.transfer = &transfer;
  if (effects_ == kReturnsWhenDone && has_source && !from_host && to_host && transfer.extent.linear()) {
    accesses().all()[0].traits |= MemoryAccess::kAwaited;
    extras_.forward = &forward;
  }
  if (effects_ == 0 && has_source && from != nullptr && from->has(Stamp::kPinned))
    extras_.pinned_source = from;
  if (thread_.table->has_several_contexts() && transfer.stream.handle <= kPerThreadStream &&
      stream_ != nullptr)
    join_other_contexts(transfer);
}

void Submission::add_source_read_now(const Transfer& transfer) {
  const size_t count = accesses().all().size();
  accesses().add(transfer, Side::source);
  if (accesses().all().size() == count) return;
  accesses().all().back().traits |= MemoryAccess::kOverAtReturn;
  extras_.reads_source_now = true;
  effects_ |= kWaitsForEarlier;
}

// On a default stream, a copy of another context's memory is ordered with that one's legacy stream too.
void Submission::join_other_contexts(const Transfer& transfer) {
  Schedule& schedule = ordering_->schedule;
  const Handle own = schedule.owner_of(stream_->id);
  for (const Side side : kSides) {
    const std::optional<Record> record =
        transfer.addresses(side) ? copy_of(thread_.table->view().live_at(transfer[side].base)) : std::nullopt;
    if (!record || !is_device_memory(*record)) continue;
    const Handle context =
        record->context != 0 ? record->context : ordering_->backend.questions.primary_context(record->device);
    if (context == 0 || context == own) continue;
    StreamState& other = schedule.follow({StreamName::What::legacy, 0, context}, context, record->device);
    schedule.catch_up(other);
    schedule.order(other, other.tick, *stream_, false);
    extras_.bound_to |= other.bit;
  }
}

LaterCall Submission::later_call() const {
  return {{thread_, route_.name}, *route_.library, upper_, extras_.transfer, extras_.forward};
}

void Submission::judge() {
  Schedule& schedule = ordering_->schedule;
  AccessList& list = accesses();
  if (launches_ && ordering_->backend.traits.launches_block && !command_.has(Command::kGraph))
    effects_ |= kReturnsWhenDone;
  if (list.has_suspects() && command_.kernel != nullptr) judge_stale();
  if (!thread_.captured.empty() && !settled_) judge_missed_capture();
  if (settled_) return;
  if ((effects_ & kWaitsUnseen) != 0) schedule.wait_unseen(*stream_);
  if (stream_->has(StreamState::kMayLag) && schedule.catch_up(*stream_)) command_.flags |= Command::kUnjudged;
  if ((effects_ & (kReturnsWhenDone | kWaitsForEarlier)) != 0) ordering_->uploads.check(thread_, route_);
  if (list.rivals() != 0 && !command_.has(Command::kUnjudged)) judge_hazards();
  if (list.meets(Stamp::kHost | Stamp::kManaged)) judge_host_memory();
  if (extras_.reads_source_now)
    list.remove_if([](const MemoryAccess& access) { return access.has(MemoryAccess::kOverAtReturn); });
}

void Submission::judge_stale() {
  const Kernel& kernel = *command_.kernel;
  std::vector<Use> stale;
  for (const MemoryAccess& access : accesses().all()) {
    if (access.has(MemoryAccess::kInBlock) || !thread_.table->may_hold(access.address)) continue;
    const Use use = use_of(&kernel, access.address, access.slot);
    if (stale_pointer(thread_.table->view(), use)) stale.push_back(use);
  }
  if (stale.empty()) return;
  Pipeline pipeline({{thread_, route_.name}, *route_.library, {Work::launch, stale, handle_}});
  if (const std::optional<Result> refusal = pipeline.before_call()) settled_ = refusal->status;
}

void Submission::judge_hazards() {
  Schedule& schedule = ordering_->schedule;
  StreamSet signals = 0;
  std::vector<Hazard> hazards = schedule.hazards(stream_, command_, accesses(), signals);
  each_stream(stream_ != nullptr ? signals : 0, [&](StreamId other) {
    if (command_.has(Command::kOpaque))
      schedule.order(schedule[other], schedule[other].tick, *stream_, false);
    extras_.bound_to |= bit_of(other);
  });
  if (hazards.empty()) return;
  shielded(*thread_.runtime, [&] {
    std::stable_partition(hazards.begin(), hazards.end(),
                          [](const Hazard& hazard) { return hazard.cause != Cause::download_too_early; });
    const LaterCall call = later_call();
    for (const Hazard& hazard : hazards) {
      // A block within a live one has not taken its bytes.
      const std::optional<Record> block = hazard.cause == Cause::reused_under_work
                                              ? thread_.table->view().block_at(hazard.later.access.address)
                                              : std::nullopt;
      if (!settled_ && !(block && block->has(trait::kDisputed)))
        settled_ = ordering_->races.settle(call, hazard).status;
    }
  });
  accesses().stamp_again();
}

// A CPU that polls may learn from a small write how far the stream has come, and from an opaque kernel
// anything.
void Submission::judge_host_memory() {
  for (const MemoryAccess& access : accesses().all()) {
    if (!access.has(MemoryAccess::kOnHost | MemoryAccess::kManaged) || access.how == How::read) continue;
    if (access.may_write()) ordering_->uploads.forget(access.bytes);
    const Size size = access.bytes.size();
    const bool is_flag = access.how == How::write && command_.kernel == nullptr && size <= kFlagSize &&
                         std::has_single_bit(size);
    if (is_flag || (!access.is_known() && command_.has(Command::kOpaque))) effects_ |= kSignals;
  }
  if (extras_.pinned_source == nullptr) return;
  // A driver reads a small source early if only the legacy stream's rule is in the way. A mark stops that.
  constexpr Size kReadEarly = 64 * kKiB;
  if ((extras_.pinned_source->rivals_of(false) & stream_->peers) != 0 &&
      extras_.transfer->extent.bytes() <= kReadEarly)
    stream_->next_mark_time = 0;
  const Stamp* pool = extras_.pinned_source->pool;
  sample_.emplace(Uploads::Sample{Range::of(accesses().all()[0].address, extras_.transfer->extent.width),
                                  (pool != nullptr ? pool : extras_.pinned_source)->range(),
                                  command_.issuer()});
  if (!ordering_->uploads.take(thread_, route_, *stream_, *extras_.pinned_source, *sample_)) sample_.reset();
}

// Captured work does not run now. What it may write is kept until a capture ends.
void Submission::keep_captured() {
  constexpr size_t kMostKept = 1 << 14;
  Runtime& runtime = *thread_.runtime;
  if (std::exchange(thread_.captures_ended, runtime.captures_ended) != runtime.captures_ended)
    thread_.captured.clear();
  const AccessList& list = accesses();
  for (const MemoryAccess& access : list.all()) {
    if ((access.how != How::write && access.how != How::pointer) || thread_.captured.size() == kMostKept)
      continue;
    thread_.captured.push_back(
        {{access, list.rows_of(access)}, command_.issuer(), ordering_->name_of(thread_, handle_)});
  }
}

void Submission::judge_missed_capture() {
  if (thread_.captures_ended != thread_.runtime->captures_ended) return thread_.captured.clear();
  const StreamName name = ordering_->name_of(thread_, handle_);
  if (name.what != StreamName::What::legacy) return;
  for (const MemoryAccess& access : accesses().all()) {
    const Contender later{access, accesses().rows_of(access)};
    const auto node = std::ranges::find_if(
        thread_.captured, [&](const Contender& earlier) { return may_meet(earlier, later); });
    if (node == thread_.captured.end()) continue;
    const Hazard hazard{Cause::missed_capture, *node, {later, command_.issuer(), name}};
    return shielded(*thread_.runtime,
                    [&] { settled_ = ordering_->races.settle(later_call(), hazard).status; });
  }
}

Status Submission::run_on_host(Range ended, FunctionRef<Status()> forward) {
  if (!thread_.follows_work) return forward();
  shielded_lightly(thread_, [&] {
    ordering_ = &Ordering::of(thread_, *route_.library);
    accesses().start(*thread_.table, 0);
    accesses().add_end(ended);
    ordering_->uploads.forget(ended);
    if (accesses().rivals() == 0) return;
    command_ = {
        .call = &route_.name, .caller = t_caller, .site = thread_.runtime->stacks.site(thread_.stacks, 0)};
    judge_hazards();
  });
  return settled_ ? *settled_ : forward();
}

}  // namespace memguard
