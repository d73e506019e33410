#include "interpose/deep/fills.h"

#include "interpose/pipeline/policy.h"

namespace memguard {

Fills* Fills::of(ThreadState& thread, const Library* library) {
  static constinit PerProcess<Fills> fills;
  Inspector* inspector = Inspector::of(thread, library);
  if (inspector == nullptr || Policy::of(*thread.runtime).ignores(Rule::uninitialised_read)) return nullptr;
  return &fills.get(*thread.runtime, *inspector);
}

// Whole words alone.
Status Fills::fill(Range bytes, const Stream& stream) {
  constexpr Size kWord = sizeof inside::kUnwritten;
  if (bytes.begin % kWord != 0 || bytes.size() < kWord) return kInvalidArgument;
  return ordering_.backend.actions.issue({.destination = {bytes.begin, Claim::device},
                                          .extent = {bytes.size() / kWord * kWord},
                                          .stream = stream,
                                          .fill = {inside::kUnwritten, kWord}});
}

// The wait cannot be given up once the fill is queued, and any stream may share a hardware queue with one
// that waits for this thread. So all must be idle.
void Fills::fill_now(ThreadState& thread, Range bytes, Handle context,
                     FunctionRef<std::optional<Stream>()> stream) {
  if (ordering_.races.host_functions != 0 || !ordering_.waits.drain(thread, context, patience_)) return;
  const std::optional<Stream> idle = stream();
  if (!idle) return;
  const Visiting visiting(ordering_.backend.actions, *idle);
  if (visiting && ordering_.backend.questions.is_busy(*idle) == false && fill(bytes, *idle) == 0)
    ordering_.backend.actions.synchronize(*idle);
}

// What NVIDIA's libraries allocate for themselves is their own business.
void Fills::allocation(ThreadState& thread, const Record& made, const Stream& stream) {
  if ((made.kind != Kind::plain && made.kind != Kind::pitched && made.kind != Kind::pool) ||
      !is_device_memory(made) || runtime_.open_captures != 0 ||
      maker_of(StackStore::nearest_callers(thread.stacks)) == Maker::vendor)
    return;
  if (made.kind == Kind::pool) {
    // Whoever uses it must wait for this stream, and so for the fill.
    if (made.device == ordering_.backend.questions.device_of(stream)) fill(made.range(), stream);
    return;
  }
  fill_now(thread, made.range(), made.context, [&] {
    const Handle own = inspector_.own_stream();
    return own != 0 ? std::optional(Stream{own, false}) : std::nullopt;
  });
}

// They hand out again the blocks that a checkpoint has kept, with their bytes.
bool Fills::is_graph_trees(StackId site) {
  const std::lock_guard lock(mutex_);
  const auto [known, is_new] = graph_trees_sites_.try_emplace(site, false);
  if (is_new) known->second = is_from_graph_tree(runtime_.stacks.unresolved(site));
  return known->second;
}

void Fills::block(ThreadState& thread, Range bytes, Handle handle) {
  const Stamp* stamp = runtime_.table.stamp_at(bytes.begin);
  const std::optional<Record> record = copy_of(runtime_.table.view().live_at(bytes.begin));
  if (runtime_.open_captures != 0 || stamp == nullptr || !record || stamp->range() != bytes ||
      stamp->has(Stamp::kHost | Stamp::kManaged | Stamp::kReplayed | Stamp::kDisputed) ||
      !stamp->has(Stamp::kAccessible) || ordering_.backend.questions.current_context() == 0 ||
      is_graph_trees(runtime_.stacks.capture(thread.stacks, 1)))
    return;
  Schedule& schedule = ordering_.schedule;
  const Stream stream{handle, false};
  uint64_t key = 0;
  StreamState* own = ordering_.state_of(thread, stream, key);
  if (own == nullptr || record->device != ordering_.backend.questions.device_of(stream) ||
      schedule.catch_up(*own))
    return;
  bool is_in_use = false;
  each_stream(stamp->users & ~own->bit, [&](StreamId other) {
    const Tick use = schedule.last_use(other, bytes, true);
    is_in_use = is_in_use || !(schedule[other].has_ended(use) || schedule.is_after(own, other, use));
  });
  if (is_in_use) return;

  // Any other stream would have to wait for that work, and no event lets it do so without the fill.
  if (schedule.last_use(own->id, bytes, false) <= std::max<Tick>(own->told, own->presumed))
    return fill_now(thread, bytes, schedule.owner_of(own->id), [&] { return stream; });
  own->enter();
  const std::unique_ptr<StreamState, void (*)(StreamState*)> entered(
      own, [](StreamState* state) { state->leave(); });
  const Tick tick = schedule.queue(*own, key, {}, {});
  if (tick == 0 || fill(bytes, stream) != 0) return;
  const std::lock_guard lock(mutex_);
  while (!queued_.empty() && (queued_.size() >= CommandRing::kMostCommands ||
                              schedule[queued_.front().stream].has_ended(queued_.front().tick)))
    queued_.pop_front();
  queued_.push_back({bytes, own->id, tick});
}

void Fills::keep_clear(ThreadState& thread, const StreamState& stream, const AccessList& accesses) {
  Clock awaited;
  {
    const std::lock_guard lock(mutex_);
    for (const Queued& each : queued_) {
      const auto meets = [&](const MemoryAccess& access) { return access.bytes.intersects(each.bytes); };
      if (!ordering_.schedule.is_after(&stream, each.stream, each.tick) &&
          std::ranges::any_of(accesses.all(), meets))
        awaited.raise(each.stream, each.tick);
    }
  }
  each_stream(awaited.streams(), [&](StreamId id) { ordering_.waits.wait(thread, id, awaited[id]); });
}

}  // namespace memguard
