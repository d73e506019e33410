#include "interpose/deep/freed_tensors.h"

namespace memguard {

void FreedTensors::take(ThreadState& thread, Ordering& ordering, std::vector<Hazard>& hazards) {
  const auto taken = std::stable_partition(hazards.begin(), hazards.end(), [](const Hazard& hazard) {
    return hazard.cause != Cause::ended_under_work || !hazard.earlier.touch.tensor ||
           hazard.later.stream.key() == 0;
  });
  for (Hazard& hazard : std::span(taken, hazards.end())) {
    const uint64_t before = thread.waited.value();
    hazard.latent = !ordering.waits.is_busy(thread, hazard.lane, hazard.tick);
    if (!hazard.latent && !ordering.waits.wait(thread, hazard.lane, hazard.tick)) continue;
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
    return each.heir.empty() && free.stream.key() == stream.key() && free.touch.bytes.size() == tensor.size();
  });
  if (freed != freed_.end()) freed->heir = tensor;
}

void FreedTensors::queued(const LaterCall& call, Ordering& ordering, const Schedule::Seat& seat,
                          const StreamName& stream, const Queued& work) {
  if (!any_) return;
  std::vector<Hazard> found;
  std::unique_lock lock(mutex_);
  std::erase_if(freed_, [&](const Freed& freed) {
    const Hazard& old = freed.hazard;
    const bool ordered = seat.lane->number == old.lane || seat.lane->clock[old.lane] >= old.tick;
    const auto first_use = std::ranges::find_if(
        work.touches, [&](const Touch& touch) { return freed.heir.contains(touch.bytes.begin); });
    if (first_use == work.touches.end()) return ordered && stream.key() == old.later.stream.key();
    if (!ordered && first_use->writes()) {
      found.push_back(old);
      found.back().cause = Cause::reused_under_work;
      found.back().later = {*first_use, work.issuer, stream};
    }
    return true;
  });
  any_ = !freed_.empty();
  lock.unlock();
  for (const Hazard& hazard : found) ordering.races.report_waited(call, hazard);
}

void FreedTensors::forget() {
  if (!any_) return;
  const std::lock_guard lock(mutex_);
  freed_.clear();
  any_ = false;
}

}  // namespace memguard
