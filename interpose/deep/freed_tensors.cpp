#include "interpose/deep/freed_tensors.h"

namespace memguard {

void FreedTensors::take(ThreadState& thread, Ordering& ordering, std::vector<Hazard>& hazards) {
  const auto taken = std::stable_partition(hazards.begin(), hazards.end(), [](const Hazard& hazard) {
    return hazard.cause != Cause::ended_under_work || !hazard.earlier.access.has(MemoryAccess::kInTensor) ||
           hazard.later.stream.key() == 0;
  });
  for (Hazard& hazard : std::span(taken, hazards.end())) {
    const uint64_t before = thread.waited.value();
    const bool busy = ordering.waits.ask(thread, hazard.stream, hazard.tick) == Waits::Answer::busy;
    if (busy && ordering.waits.wait(thread, hazard.stream, hazard.tick) != Waits::Answer::done) continue;
    hazard.fate = busy ? Hazard::Fate::awaited : Hazard::Fate::over;
    hazard.waited_microseconds = thread.waited.value() - before;
    const std::lock_guard lock(mutex_);
    if (freed_.size() == kMostKept) freed_.pop_front();
    freed_.push_back({hazard});
    any_ = true;
  }
  hazards.erase(taken, hazards.end());
}

void FreedTensors::made(Range tensor, const StreamName& stream) {
  if (!any_) return;
  const std::lock_guard lock(mutex_);
  const auto freed = std::ranges::find_if(freed_, [&](const Freed& each) {
    const Hazard::Party& free = each.hazard.later;
    return each.heir.empty() && free.stream.key() == stream.key() &&
           free.access.bytes.size() == tensor.size();
  });
  if (freed != freed_.end()) freed->heir = tensor;
}

void FreedTensors::queued(ThreadState& thread, Library& library, const deep::Queued& work) {
  if (!any_) return;
  Ordering& ordering = Ordering::of(thread, library);
  const StreamName stream = ordering.name_of(thread, work.handle);
  const std::span<const MemoryAccess> accesses = work.accesses.all();
  std::vector<Hazard> found;
  std::unique_lock lock(mutex_);
  std::erase_if(freed_, [&](const Freed& freed) {
    const Hazard& old = freed.hazard;
    const bool ordered = work.stream.id == old.stream || work.stream.clock[old.stream] >= old.tick;
    const auto first_use = std::ranges::find_if(
        accesses, [&](const MemoryAccess& access) { return freed.heir.contains(access.address); });
    if (first_use == accesses.end()) return ordered && stream.key() == old.later.stream.key();
    if (!ordered && (first_use->how == MemoryAccess::How::write || first_use->has(MemoryAccess::kFirstUse))) {
      found.push_back(old);
      found.back().cause = Cause::reused_under_work;
      found.back().later = {{*first_use}, work.issuer, stream};
    }
    return true;
  });
  any_ = !freed_.empty();
  lock.unlock();
  for (const Hazard& hazard : found) ordering.races.settle({{thread, *work.issuer.call}, library}, hazard);
}

void FreedTensors::forget() {
  if (!any_) return;
  const std::lock_guard lock(mutex_);
  freed_.clear();
  any_ = false;
}

}  // namespace memguard
