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

auto Uploads::Samples::first_from(Address address) -> ByAddress::iterator {
  const auto after = all.upper_bound(address);
  return after != all.begin() && std::prev(after)->second.bytes.contains(address) ? std::prev(after) : after;
}

auto Uploads::Samples::drop(ByAddress::iterator sample) -> ByAddress::iterator {
  const auto next = std::next(sample);
  spare = all.extract(sample);
  return next;
}

bool Uploads::has_changed(ThreadState& thread, StreamId stream, const Sample& sample) const {
  return schedule_.is_pending(stream, sample.tick) &&
         (thread.ranges.flags_of(runtime_.table, sample.bytes) & flag::kPinned) != 0 &&
         digest_of(sample.bytes) != sample.digest;
}

bool Uploads::take(ThreadState& thread, const Route& call, StreamState& stream, const Stamp& source,
                   Sample& sample) {
  sample.functions_ended = functions_ended_;
  sample.by_request =
      thread.runtime_call != nullptr && std::string_view(thread.runtime_call).starts_with("cublas");
  sample.digest = digest_of(sample.bytes);
  std::optional<Sample> changed;
  {
    Samples& samples = samples_[stream.id];
    const std::lock_guard lock(samples.lock);
    for (auto old = samples.first_from(sample.bytes.begin);
         old != samples.all.end() && old->first < sample.bytes.end; old = samples.drop(old)) {
      const bool same = old->second.bytes == sample.bytes && old->second.digest == sample.digest;
      if (!same && has_changed(thread, stream.id, old->second)) changed = old->second;
    }
  }
  if (changed) shielded(runtime_, [&] { found_changed(thread, call, stream.id, *changed, true); });
  return !schedule_.is_behind_opaque(stream) && !schedule_.may_be_written(source, sample.bytes);
}

void Uploads::keep(ThreadState& thread, StreamState& stream, const Sample& sample) {
  if (any_racy_.load(std::memory_order_relaxed) && is_racy(sample.allocation)) {
    if (waits_.wait(thread, stream.id, sample.tick) == Waits::Answer::done) return;
    const std::lock_guard lock(racy_mutex_);
    racy_[sample.allocation.begin] = false;
  }
  Samples& samples = samples_[stream.id];
  const std::lock_guard lock(samples.lock);
  // A driver queues no more commands than the ring holds.
  if (samples.all.size() > samples.next_sweep) {
    std::erase_if(samples.all, [&](const auto& old) {
      return !schedule_.is_pending(stream.id, old.second.tick) ||
             old.second.tick + StreamState::kMostCommands < sample.tick;
    });
    samples.next_sweep = 2 * samples.all.size() + 64;
  }
  if (samples.spare) {
    samples.spare.key() = sample.bytes.begin;
    samples.spare.mapped() = sample;
    samples.all.insert(std::move(samples.spare));
  } else {
    samples.all.emplace(sample.bytes.begin, sample);
  }
  if ((streams_.load(std::memory_order_relaxed) & stream.bit) == 0) streams_ |= stream.bit;
}

bool Uploads::is_racy(Range allocation) {
  const std::lock_guard lock(racy_mutex_);
  const auto found = racy_.find(allocation.begin);
  return found != racy_.end() && found->second;
}

// A long queue is looked over in at most a tenth of the time of a thread that keeps asking.
void Uploads::check_all(ThreadState& thread, const Route& call, bool only_asks) {
  constexpr size_t kFew = 16;
  each_stream(streams_, [&](StreamId stream) {
    std::optional<Sample> changed;
    {
      Samples& samples = samples_[stream];
      const std::lock_guard lock(samples.lock);
      if (only_asks && samples.all.size() > kFew) {
        const Waits::Time now = std::chrono::steady_clock::now();
        if (now < samples.next_asked_check) return;
        samples.next_asked_check = now + std::chrono::microseconds(samples.all.size());
      }
      for (auto at = samples.all.begin(); at != samples.all.end();) {
        const bool differs = has_changed(thread, stream, at->second);
        if (differs && (!changed || changed->tick < at->second.tick)) changed = at->second;
        at = differs || !schedule_.is_pending(stream, at->second.tick) ? samples.drop(at) : std::next(at);
      }
      if (samples.all.empty()) streams_ &= ~bit_of(stream);
    }
    if (changed) shielded(runtime_, [&] { found_changed(thread, call, stream, *changed, false); });
  });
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
  return functions_ended_ != sample.functions_ended;
}

// A library that uploads of its own accord may also be what changes the bytes, even in the program's buffer.
void Uploads::found_changed(ThreadState& thread, const Route& call, StreamId stream, const Sample& sample,
                            bool uploaded_again) {
  Policy& policy = Policy::of(runtime_);
  if (policy.ignores(Rule::host_race) || may_be_functions_work(sample, uploaded_again)) return;
  if (!sample.by_request && races_.is_vendors(sample.issuer.caller)) return;
  const auto access = [&](MemoryAccess::How how) {
    return Contender{{sample.bytes, sample.bytes.begin, 0, 0, how}};
  };
  const Hazard hazard{
      Cause::source_changed,
      {access(MemoryAccess::How::read), sample.issuer, schedule_.name_of(stream).value_or(StreamName{})},
      {access(MemoryAccess::How::write)},
      stream,
      sample.tick};
  if (!races_.settle({{thread, call.name}, *call.library}, hazard).is_race || !policy.may_wait()) return;
  const std::lock_guard lock(racy_mutex_);
  if (racy_.size() < kMostRacy) racy_.emplace(sample.allocation.begin, true);
  any_racy_ = true;
}

void Uploads::forget(Range range) {
  each_stream(streams_, [&](StreamId stream) {
    Samples& samples = samples_[stream];
    const std::lock_guard lock(samples.lock);
    for (auto at = samples.first_from(range.begin); at != samples.all.end() && at->first < range.end;)
      at = samples.drop(at);
  });
}

}  // namespace memguard
