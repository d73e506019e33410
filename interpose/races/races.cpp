#include "interpose/races/races.h"

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

// Without stacks, the kernel or the call is all that tells places apart.
uint64_t place_of(const Issuer& issuer) {
  if (issuer.site != kNoStack) return issuer.site;
  return issuer.kernel != nullptr ? address_of(issuer.kernel) : address_of(issuer.call);
}

bool is_download(const Hazard& hazard) { return hazard.cause == Cause::download_too_early; }

}  // namespace

Races::PairKey Races::key_of(const Hazard& hazard) {
  const uint64_t earlier = place_of(hazard.earlier.issuer);
  const uint64_t later = place_of(hazard.later.issuer);
  // A download that proves harmless is left alone, whichever kernel is running.
  if (is_download(hazard)) return {0, later, Rule::stream_race, true};
  return {std::min(earlier, later), std::max(earlier, later), rule_of(hazard.cause), false};
}

Races::Pair Races::pair_of(const LaterCall& call, const Hazard& hazard) {
  std::unique_lock lock(mutex_);
  if (const auto known = pairs_.find(key_of(hazard)); known != pairs_.end()) return known->second;
  lock.unlock();
  const StackId stack = CallSite(call.thread, call.route.name).stack();
  const Stack frames = runtime_.stacks.unresolved(stack);
  const Pair pair{call.route.name, stack, hazard.earlier.issuer.site, by_language(frames).python.has_value()};
  lock.lock();
  if (pairs_.size() >= kMostPairs) pairs_.clear();
  return pairs_.try_emplace(key_of(hazard), pair).first->second;
}

void Races::update(const Hazard& hazard, const Pair& pair) {
  const std::lock_guard lock(mutex_);
  pairs_[key_of(hazard)] = pair;
}

bool Races::is_persistent(const Hazard& hazard) {
  const std::lock_guard lock(mutex_);
  return persistent_.contains(hazard.earlier.issuer.kernel);
}

Call Races::call_of(const LaterCall& call, Hazard& hazard, const Pair& pair) {
  hazard.in_python = pair.in_python;
  CallSite site(call.thread, pair.call, pair.stack);
  site.partner = pair.partner;
  return {site, *call.route.library, {.work = Work::queued, .details = &hazard}, call.upper};
}

// A kernel that outlasts the wait, with no host function to explain why, may well be waiting for the later
// call.
bool Races::wait(ThreadState& thread, Hazard& hazard, Pair& pair) {
  if (pair.stuck) return false;
  const uint64_t before = thread.waited.value();
  pair.stuck = !waits_.wait(thread, hazard.lane, hazard.tick);
  hazard.waited_microseconds += thread.waited.value() - before;
  if (!pair.stuck) return true;
  update(hazard, pair);
  if (hazard.earlier.touch.exact() || hazard.later.touch.how == Touch::How::end || host_functions != 0)
    return false;
  pair.proof = Pair::Proof::harmless;
  update(hazard, pair);
  const std::lock_guard lock(mutex_);
  if (hazard.earlier.issuer.kernel != nullptr) persistent_.insert(hazard.earlier.issuer.kernel);
  return false;
}

// Fetches the bytes into memory of our own, in the download's stream. They go no further than here.
std::optional<uint64_t> Races::digest_of_download(const Transfer& download) {
  constexpr Size kPiece = 4 * kMiB;
  std::string buffer(std::min(download.extent.width, kPiece), '\0');
  uint64_t digest = 0;
  for (Size done = 0; done < download.extent.width; done += kPiece) {
    Transfer piece = part_of(download, {done}, {std::min(download.extent.width - done, kPiece)});
    piece.destination = {address_of(buffer.data()), Claim::host};
    if (backend_.actions.issue(piece) != 0) return std::nullopt;
    digest = mixed(digest, std::hash<std::string_view>()({buffer.data(), piece.extent.width}));
  }
  return digest;
}

// Whether a wait changes what the download gets. `between` runs before the wait.
bool Races::download_differs(const LaterCall& call, Hazard& hazard, Pair& pair, FunctionRef<void()> between) {
  if (pair.proof == Pair::Proof::guilty) return true;
  if (pair.stuck) return false;
  const std::optional<uint64_t> early = digest_of_download(*call.download);
  between();
  // The download may have waited for its own stream for so long that it proves nothing.
  const bool was_early = waits_.is_busy(call.thread, hazard.lane, hazard.tick);
  if (!early || (was_early && !wait(call.thread, hazard, pair))) return false;
  const std::optional<uint64_t> late = digest_of_download(*call.download);
  if (!late || (late == early && !was_early)) return false;
  pair.proof = late == early ? Pair::Proof::harmless : Pair::Proof::guilty;
  update(hazard, pair);
  return late != early;
}

std::optional<Status> Races::settle(const LaterCall& call, std::vector<Hazard> hazards,
                                    FunctionRef<Status()> forward) {
  std::stable_partition(hazards.begin(), hazards.end(),
                        [](const Hazard& hazard) { return !is_download(hazard); });
  std::optional<Status> status;
  for (Hazard& hazard : hazards) {
    const Rule rule = rule_of(hazard.cause);
    if (status || Policy::of(runtime_).ignores(rule) || is_persistent(hazard)) continue;
    Pair pair = pair_of(call, hazard);
    if (pair.proof == Pair::Proof::harmless) continue;
    if (!waits_.is_busy(call.thread, hazard.lane, hazard.tick)) {
      // Only its bytes can convict a download.
      hazard.latent = call.thread.deep && !is_download(hazard) && waits_.is_over(hazard.lane, hazard.tick);
      if (hazard.latent) report(call, hazard);
      continue;
    }

    Call judged = call_of(call, hazard, pair);
    const Action action = Policy::of(runtime_).asked_for({rule, hazard.cause}, judged.site);
    // A call that is only reported must get the bytes that it would have had without the proof's wait.
    const auto forward_if_reported = [&] {
      if (action == Action::report) status = forward();
    };
    if (is_download(hazard) && !download_differs(call, hazard, pair, forward_if_reported)) continue;
    // To refuse what a persistent kernel waits for would hang a correct program.
    if (action >= Action::refuse && !hazard.earlier.touch.exact() && !is_download(hazard))
      wait(call.thread, hazard, pair);
    if (pair.proof == Pair::Proof::harmless) continue;

    const auto repair = [&]() -> RepairResult {
      if (wait(call.thread, hazard, pair)) return {};
      return {.why_not =
                  concat("the earlier work could not be waited for within ", Waits::kLongest.count(), " s"),
              .needless = pair.proof == Pair::Proof::harmless};
    };
    judged.own_repair = repair;
    const std::optional<Result> result = Pipeline(judged).before_call();
    if (result && !result->repaired) status = result->status;
  }
  return status;
}

void Races::report(const LaterCall& call, Hazard hazard) {
  Pipeline(call_of(call, hazard, pair_of(call, hazard))).report();
}

void Races::report_waited(const LaterCall& call, Hazard hazard) {
  Call judged = call_of(call, hazard, pair_of(call, hazard));
  const bool fixed = !hazard.latent && Policy::of(runtime_).asked_for({rule_of(hazard.cause), hazard.cause},
                                                                      judged.site) == Action::fix;
  const auto waited = [] { return RepairResult{}; };
  judged.own_repair = waited;
  Pipeline pipeline(judged);
  if (!fixed) return pipeline.report();
  pipeline.before_call();
}

Races::Accessed Races::settle_access(ThreadState& thread, Library& library, Hazard hazard) {
  const Issuer& cpu = hazard.later.issuer;
  hazard.in_python = by_language(runtime_.stacks.unresolved(cpu.site)).python.has_value();
  Call call{{thread, *cpu.call, cpu.site}, library, {.work = Work::queued, .details = &hazard}};
  if (!waits_.is_busy(thread, hazard.lane, hazard.tick)) {
    hazard.latent = waits_.is_over(hazard.lane, hazard.tick);
    if (!hazard.latent) return Accessed::cannot_tell;
    Pipeline(call).report();
    return Accessed::raced;
  }
  const uint64_t before = thread.waited.value();
  if (Policy::of(runtime_).asked_for({Rule::host_race, hazard.cause}, call.site) < Action::fix) {
    if (host_functions != 0) return Accessed::cannot_tell;
  } else if (!waits_.wait(thread, hazard.lane, hazard.tick)) {
    return Accessed::gated;
  }
  hazard.waited_microseconds = thread.waited.value() - before;
  const auto waited = [] { return RepairResult{}; };
  call.own_repair = waited;
  Pipeline(call).before_call();
  return Accessed::raced;
}

}  // namespace memguard
