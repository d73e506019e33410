#include "interpose/races/races.h"

#include "interpose/races/kernels.h"
#include "interpose/stacks/modules.h"

namespace memguard {
namespace {

using Fate = Hazard::Fate;
using Answer = Waits::Answer;

// Without stacks, the code that made the call is all that tells places apart.
uint64_t place_of(const Issuer& issuer) {
  return issuer.site != kNoStack ? issuer.site
                                 : issuer.caller + address_of(issuer.kernel) + address_of(issuer.call);
}

bool is_download(const Hazard& hazard) { return hazard.cause == Cause::download_too_early; }

}  // namespace

Races::PairKey Races::key_of(const Hazard& hazard) {
  const uint64_t earlier = place_of(hazard.earlier.issuer);
  const uint64_t later = place_of(hazard.later.issuer);
  // A download is tried once, whichever kernel is running.
  if (is_download(hazard)) return {0, later, Rule::stream_race, true};
  return {std::min(earlier, later), std::max(earlier, later), rule_of(hazard.cause), false};
}

std::optional<Races::Pair> Races::known_pair(const Hazard& hazard) {
  const std::lock_guard lock(mutex_);
  const auto known = pairs_.find(key_of(hazard));
  return known != pairs_.end() ? std::optional(known->second) : std::nullopt;
}

Races::Pair Races::new_pair(const LaterCall& call, const Hazard& hazard) {
  const StackId stack = CallSite(call.site).stack();
  const Stack frames = runtime_.stacks.unresolved(stack);
  const Pair pair{call.site.call(), stack, hazard.earlier.issuer.site,
                  by_language(frames).python.has_value()};
  remember(hazard, pair);
  return pair;
}

void Races::remember(const Hazard& hazard, const Pair& pair) {
  const std::lock_guard lock(mutex_);
  if (pairs_.size() >= kMostPairs) pairs_.clear();
  pairs_[key_of(hazard)] = pair;
}

bool Races::is_vendors(Address code) {
  std::unique_lock lock(mutex_);
  if (const auto known = callers_.find(code); known != callers_.end()) return known->second;
  lock.unlock();
  const bool vendors = code != 0 && maker_of(frames_at({&code, 1})) == Maker::vendor;
  lock.lock();
  if (callers_.size() >= kMostPairs) callers_.clear();
  return callers_[code] = vendors;
}

// What a library does with its own memory is its business. The CPU's access may be in a memcpy that it has
// called.
bool Races::is_within_a_library(const Hazard& hazard) {
  if (!is_vendors(hazard.earlier.issuer.caller)) return false;
  if (hazard.cause != Cause::cpu_under_copy) return is_vendors(hazard.later.issuer.caller);
  return std::ranges::any_of(runtime_.stacks.unresolved(hazard.later.issuer.site),
                             [](const Frame& frame) { return maker_of({frame}) == Maker::vendor; });
}

// All that can be told without a wait. An opaque kernel after the earlier work may have told of its end.
bool Races::may_be_race(ThreadState& thread, Hazard& hazard) {
  if (hazard.fate != Fate::running || hazard.cause == Cause::missed_capture) return true;
  StreamState& stream = schedule_[hazard.stream];
  const Answer answer = waits_.ask(thread, hazard.stream, hazard.tick);
  if (answer == Answer::done) {
    hazard.fate = Fate::over;
    return thread.deep && !is_download(hazard) && hazard.cause != Cause::source_changed &&
           stream.last_opaque < hazard.tick;
  }
  if (answer == Answer::cannot_tell) return false;
  // What an opaque kernel does is seen only when it ends, whatever follows it.
  const bool overtaken =
      !hazard.earlier.opaque && schedule_.outlook(hazard.stream, hazard.tick).may_be_overtaken;
  if (overtaken) stream.set(StreamState::kMarksBeforeOpaque);
  return !overtaken;
}

// False if the earlier work may be waiting for this very call.
bool Races::wait(const LaterCall& call, Hazard& hazard, Pair& pair) {
  ThreadState& thread = call.site.thread();
  const uint64_t before = thread.waited.value();
  const Answer answer = waits_.wait(thread, hazard.stream, hazard.tick, call.start);
  hazard.waited_microseconds += thread.waited.value() - before;
  hazard.fate = answer == Answer::done ? Fate::awaited : Fate::outlasted;
  if (answer == Answer::done) return true;
  // Only its bytes can convict a download, and a copy that waits for the CPU makes the CPU's access right.
  const bool stands = answer == Answer::busy && hazard.cause != Cause::cpu_under_copy &&
                      (!is_download(hazard) || pair.state == Pair::State::guilty);
  pair.state = stands ? Pair::State::outlasted : Pair::State::left_alone;
  remember(hazard, pair);
  if (!stands) thread.not_judged.add();
  return stands;
}

// Fetches some of the bytes into memory of our own, in the download's stream: stretches that are spread over
// them, and those at the kernel's pointer. They go no further than here.
std::optional<std::string> Races::sample(const Transfer& download, Address pointer) {
  constexpr Size kStretch = 4 * kKiB;
  constexpr Size kStretches = 32;
  const Size size = download.extent.width;
  const Size offset = pointer - bounds_of(download.source, download.extent).first.saturated();
  std::string bytes;
  const auto fetch = [&](Size from, Size count) {
    Transfer piece = part_of(download, {from}, {count});
    bytes.resize(bytes.size() + count);
    piece.destination = {address_of(&bytes[bytes.size() - count]), Claim::host};
    return backend_.actions.issue(piece) == 0;
  };
  if (size <= kStretches * kStretch) return fetch(0, size) ? std::optional(bytes) : std::nullopt;
  bool fetched = offset >= size || fetch(std::min(offset, size - kStretch), kStretch);
  for (Size i = 0; i < kStretches && fetched; ++i)
    fetched = fetch((size - kStretch) / (kStretches - 1) * i, kStretch);
  return fetched ? std::optional(bytes) : std::nullopt;
}

bool Races::download_differs(const LaterCall& call, Hazard& hazard, Pair& pair, Action action,
                             Outcome& outcome) {
  const std::optional<std::string> early = sample(*call.download, hazard.earlier.access.address);
  // A call that is only reported must get the bytes that it would have had without the proof's wait.
  if (action == Action::report) outcome.status = (*call.forward)();
  if (!wait(call, hazard, pair)) return false;
  if (action == Action::report) hazard.fate = Fate::running;
  const std::optional<std::string> late =
      early ? sample(*call.download, hazard.earlier.access.address) : std::nullopt;
  const bool differs = late && late != early;
  pair.state = differs ? Pair::State::guilty : Pair::State::left_alone;
  remember(hazard, pair);
  return differs;
}

bool Races::prove(const LaterCall& call, Hazard& hazard, Pair& pair, Action action, Outcome& outcome) {
  if (hazard.fate != Fate::running) {
    if (hazard.fate == Fate::awaited && action != Action::fix)
      hazard.fate = Fate::running;  // too late to refuse
    return true;
  }
  if (hazard.cause == Cause::source_changed) return true;
  if (pair.state == Pair::State::outlasted) {
    hazard.fate = Fate::outlasted;
    return true;
  }
  if (is_download(hazard) && pair.state != Pair::State::guilty)
    return download_differs(call, hazard, pair, action, outcome);
  if (action >= Action::fix) return wait(call, hazard, pair);
  // Without a wait, nothing shows that what is ahead of the earlier work does not wait for this call.
  return !schedule_.outlook(hazard.stream, hazard.tick).opaque_ahead &&
         (hazard.cause != Cause::cpu_under_copy || host_functions == 0);
}

Races::Outcome Races::settle(const LaterCall& call, Hazard hazard) {
  ThreadState& thread = call.site.thread();
  const std::optional<Pair> known = known_pair(hazard);
  if (known && known->state == Pair::State::left_alone) return {.given_up = true};
  if (Policy::of(runtime_).ignores(rule_of(hazard.cause)) || is_within_a_library(hazard) ||
      !may_be_race(thread, hazard))
    return {};

  Pair pair = known ? *known : new_pair(call, hazard);
  hazard.in_python = pair.in_python;
  CallSite site(thread, pair.call, pair.stack);
  site.partner = pair.partner;
  Outcome outcome;
  const auto proof = [&](Action action) {
    return outcome.is_race = prove(call, hazard, pair, action, outcome);
  };
  Call judged{site, call.library, {.work = Work::queued, .details = &hazard}, call.upper};
  if (hazard.cause != Cause::missed_capture) judged.prove_race = proof;
  if (const std::optional<Result> refusal = Pipeline(judged).before_call()) outcome.status = refusal->status;
  outcome.given_up = pair.state == Pair::State::left_alone;
  return outcome;
}

}  // namespace memguard
