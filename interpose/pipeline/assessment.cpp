#include "interpose/pipeline/assessment.h"

#include "analysis/checks/checks.h"

namespace memguard {
namespace {

using Weight = Verdict::Weight;

// Stands in for the uses of an operation that has none.
const Use& whole_operation() {
  static const Use& use = *new Use{.only = Side::destination};
  return use;
}

// Captured work runs later. By then a hole may be mapped, a right granted, or a placeholder replaced; but no
// allocation grows.
bool may_mend_before_launch(const Verdict& verdict) {
  return verdict.cause != Cause::past_allocation && verdict.cause != Cause::past_heap_block &&
         verdict.cause != Cause::size_overflow;
}

}  // namespace

Assessment::Assessment(CallSite& site, Backend& backend, const Operation& operation)
    : site_(site),
      runtime_(*site.thread().runtime),
      backend_(backend),
      operation_(operation),
      confirmer_(runtime_, backend) {
  const std::span<const Use> uses =
      operation.uses.empty() ? std::span(&whole_operation(), 1) : operation.uses;
  runtime_.table.catch_up_on_unmaps();
  subjects_.reserve(uses.size());
  broken_.resize(uses.size());
  for (const Use& use : uses) {
    subjects_.push_back({operation_,
                         use,
                         runtime_.table,
                         backend.traits,
                         confirmer_,
                         use.transfer,
                         {},
                         site.thread().stages_peers});
    for (const Side side : kSides) {
      if (is_above_driver(operation.work) && use.has(side))
        confirmer_.borrow_context(use.transfer[side].base);
    }
  }
  if (operation.when == When::now && !operation.stream.blocking &&
      backend.questions.is_capturing(operation.stream))
    operation_.when = When::captured;
}

// `visit` returns false to stop.
template <class Visit>
void Assessment::each_check(Phase phase, const Visit& visit) const {
  for (const Check& check : checks_of(phase)) {
    if (check.applies_to.contains(operation_.work) && !visit(check)) return;
  }
}

Decision& Assessment::decide(size_t use, const Verdict& verdict) {
  broken_[use].set(index_of(verdict.rule));
  return decisions_.emplace_back(Policy::of(runtime_).decide(operation_, use, verdict, site_));
}

std::optional<Verdict> Assessment::confirmed(const Check& check, size_t use, Side side) {
  const Subject& subject = subjects_[use];
  if (subject.use.only.value_or(side) != side) return std::nullopt;
  // Each round learns one range. A use of more unseen ones than this is left to the driver.
  constexpr int kMostRounds = 4096;
  for (int round = 0; round < kMostRounds; ++round) {
    const uint64_t ticket = runtime_.table.ticket();
    const std::optional<Verdict> verdict = check.run(subject, side);
    if (!verdict) break;
    const Confirmer::Answer answer = confirmer_.confirm(subject.transfer, *verdict, ticket);
    if (answer == Confirmer::Answer::confirmed) return verdict;
    if (answer == Confirmer::Answer::disproved) break;
  }
  return std::nullopt;
}

void Assessment::check_before(std::optional<Status> status) {
  for (size_t use = 0; use < subjects_.size(); ++use) {
    bool missing = false;
    each_check(Phase::bytes, [&](const Check& check) {
      for (const Side side : {Side::destination, Side::source}) {
        std::optional<Verdict> verdict = confirmed(check, use, side);
        if (!verdict) continue;
        missing = true;
        verdict->fails = true;
        if (status || operation_.when != When::captured || !may_mend_before_launch(*verdict))
          decide(use, *verdict);
      }
      return true;
    });
    bytes_missing_ = bytes_missing_ || missing;
    if (missing) continue;

    each_check(Phase::before, [&](const Check& check) {
      for (const Side side : kSides) {
        const std::optional<Verdict> verdict = confirmed(check, use, side);
        if (verdict && decide(use, *verdict).action == Action::fix && verdict->rule == Rule::pitch_ignored)
          subjects_[use].transfer = with_pitch(runtime_.table.view(), subjects_[use].transfer);
      }
      return true;
    });
  }
}

// The strongest first.
std::vector<Verdict> Assessment::reasons_for_rejection(const Subject& subject) const {
  std::vector<Verdict> found;
  each_check(Phase::rejection, [&](const Check& check) {
    // A rule that both sides break is one finding, unless only the second side rules a repair out.
    std::optional<Verdict> verdict = check.run(subject, Side::source);
    const std::optional<Verdict> second = check.run(subject, Side::destination);
    if (second && (!verdict || verdict->weight == Weight::last_resort || !second->repairable ||
                   !info(second->rule).can_fix))
      verdict = second;
    if (!verdict) return true;
    found.push_back(*verdict);
    found.back().fails = true;
    return verdict->weight != Weight::sole;
  });
  return found;
}

void Assessment::check_rejection(std::optional<Status> status) {
  const bool predicts = !status && must_predict();
  bool arguments_at_fault = !status || is_above_driver(operation_.work) || backend_.is_rejection(*status);
  for (size_t use = 0; use < subjects_.size(); ++use) {
    Subject& subject = subjects_[use];
    subject.status = status;
    const std::vector<Verdict> found = reasons_for_rejection(subject);
    arguments_at_fault = arguments_at_fault || (!found.empty() && found[0].rule == Rule::batch_unsupported);
    if (!arguments_at_fault) return;
    // In a batch the rejection may be another entry's, so a weak reason proves nothing.
    const auto is_weak = [](const Verdict& verdict) { return verdict.weight == Weight::last_resort; };
    bool take_weak =
        status && subjects_.size() == 1 && !call_fails() && std::all_of(found.begin(), found.end(), is_weak);
    for (const Verdict& verdict : found) {
      const bool predicted =
          predicts && backend_.questions.would_fail(subject.transfer, subject.places(), verdict);
      if (!predicted && is_weak(verdict) && !std::exchange(take_weak, false)) continue;
      if (!broken_[use][index_of(verdict.rule)]) decide(use, verdict).guess = !status && !predicted;
    }
  }
}

void Assessment::check_after() {
  each_check(Phase::after, [&](const Check& check) {
    const std::optional<Verdict> verdict = check.run(subjects_[0], Side::destination);
    if (verdict) decide(0, *verdict).verdict.fails = true;
    return !verdict;
  });
}

void Assessment::drop_guesses() {
  for (const Decision& decision : decisions_) {
    if (decision.guess) broken_[decision.use].reset(index_of(decision.verdict.rule));
  }
  std::erase_if(decisions_, [](const Decision& decision) { return decision.guess; });
}

const Decision* Assessment::strictest() const {
  const Decision* found = nullptr;
  for (const Decision& decision : decisions_) {
    if (!decision.guess && (found == nullptr || decision.action > found->action)) found = &decision;
  }
  return found;
}

bool Assessment::call_fails() const {
  return std::any_of(decisions_.begin(), decisions_.end(),
                     [](const Decision& decision) { return decision.verdict.fails; });
}

// CUDA checks a captured fill only when its graph is instantiated, and then does not say which node it minds.
bool Assessment::must_predict() const {
  return !is_above_driver(operation_.work) &&
         (backend_.traits.predicts ||
          (operation_.work == Work::transfer && operation_.when == When::graph_launch));
}

}  // namespace memguard
