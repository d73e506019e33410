#include "interpose/races/uploads.h"

#include <cstring>
#include <thread>

namespace memguard {
namespace {

// Of the first, the middle and the last bytes. The CPU may be changing them, which is the point.
[[gnu::no_sanitize_thread]] uint64_t digest_of(Range bytes) {
  constexpr Size kStretch = 32;
  uint64_t digest = 0;
  if (bytes.size() < kStretch) {
    for (Address at = bytes.begin; at < bytes.end; ++at)
      digest = mixed(digest, *static_cast<const uint8_t*>(pointer_to(at)));
    return digest;
  }
  const Size last = bytes.size() - kStretch;
  for (const Size offset : {Size{0}, last / 2, last}) {
    std::array<uint64_t, kStretch / 8> words;
    __builtin_memcpy(words.data(), pointer_to(bytes.begin + offset), kStretch);
    digest = mixed(digest, words[0] + 3 * words[1] + 5 * words[2] + 7 * words[3]);
  }
  return digest;
}

}  // namespace

std::optional<Uploads::Sample> Uploads::sample(const LaterCall& call, size_t lane, const Touch& source,
                                               const Issuer& issuer) {
  check_lane(call, lane, &source);
  if (functions_lost_.load(std::memory_order_relaxed) || schedule_.may_be_written(source))
    return std::nullopt;
  const uint64_t ended = functions_ended_;
  return Sample{source, issuer, 0, digest_of(source.bytes), ended};
}

void Uploads::keep(ThreadState& thread, size_t lane, const Sample& sample) {
  if (any_racy_.load(std::memory_order_relaxed) && is_racy(sample.source.owner)) {
    if (waits_.wait(thread, lane, sample.tick)) return;
    const std::lock_guard lock(racy_mutex_);
    std::erase(racy_, sample.source.owner);
  }
  Samples& samples = samples_[lane];
  const std::lock_guard lock(samples.mutex);
  samples.newest[samples.next++ % kKept] = sample;
  if ((lanes_.load(std::memory_order_relaxed) & lane_bit(lane)) == 0) lanes_ |= lane_bit(lane);
}

bool Uploads::is_racy(Range allocation) {
  const std::lock_guard lock(racy_mutex_);
  return std::find(racy_.begin(), racy_.end(), allocation) != racy_.end();
}

void Uploads::check_all(const LaterCall& call) {
  each_lane(lanes_, [&](size_t lane) { check_lane(call, lane, nullptr); });
}

// With `again`, only the samples of those bytes, whose place the new upload takes.
void Uploads::check_lane(const LaterCall& call, size_t lane, const Touch* again) {
  if ((lanes_.load(std::memory_order_relaxed) & lane_bit(lane)) == 0) return;
  std::optional<Sample> changed;
  {
    Samples& samples = samples_[lane];
    const std::lock_guard lock(samples.mutex);
    bool any_left = again != nullptr;
    for (Sample& sample : samples.newest) {
      const Range bytes = sample.source.bytes;
      if (sample.tick == 0 || (again != nullptr && !again->bytes.intersects(bytes))) continue;
      const bool stands = schedule_.is_pending(lane, sample.tick) &&
                          (call.thread.ranges.flags_of(runtime_.table, bytes) & flag::kPinned) != 0;
      const bool differs = stands && digest_of(bytes) != sample.digest;
      if (differs) changed = sample;
      if (!stands || differs || again != nullptr) sample.tick = 0;
      any_left = any_left || sample.tick != 0;
    }
    if (!any_left) lanes_ &= ~lane_bit(lane);
  }
  if (changed) shielded(runtime_, [&] { found_changed(call, lane, *changed, again != nullptr); });
}

// One that is running now is cleared only if it goes on for a while, as none does that has just filled a
// buffer; and if it was given nothing to fill, or the program itself shows that it has put new bytes there.
bool Uploads::may_be_functions_work(const Sample& sample, bool uploaded_again) {
  constexpr int kPatience = 20;  // milliseconds
  const bool with_argument = running_with_argument_ != 0;
  const bool running = with_argument || running_without_ != 0;
  if (with_argument && !uploaded_again) return true;
  for (int i = 0; running && i < kPatience && functions_ended_ == sample.functions_ended; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return functions_lost_ || functions_ended_ != sample.functions_ended;
}

void Uploads::found_changed(const LaterCall& call, size_t lane, const Sample& sample, bool uploaded_again) {
  Policy& policy = Policy::of(runtime_);
  if (policy.ignores(Rule::host_race) || may_be_functions_work(sample, uploaded_again) ||
      !waits_.is_busy(call.thread, lane, sample.tick))
    return;
  Touch write = sample.source;
  write.how = Touch::How::write;
  const StreamName stream = schedule_.stream_in(lane).value_or(StreamName{});
  races_.report(call,
                {Cause::source_changed, {sample.source, sample.issuer, stream}, {write}, lane, sample.tick});
  if (!policy.may_wait() || is_racy(sample.source.owner)) return;
  const std::lock_guard lock(racy_mutex_);
  if (racy_.size() < kMostRacy) racy_.push_back(sample.source.owner);
  any_racy_ = true;
}

void Uploads::forget(Range range) {
  each_lane(lanes_, [&](size_t lane) {
    const std::lock_guard lock(samples_[lane].mutex);
    for (Sample& sample : samples_[lane].newest) {
      if (sample.source.bytes.intersects(range)) sample.tick = 0;
    }
  });
}

}  // namespace memguard
