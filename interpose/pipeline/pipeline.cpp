#include "interpose/pipeline/pipeline.h"

#include <cstdlib>

#include "analysis/checks/checks.h"
#include "analysis/order/schedule.h"
#include "interpose/pipeline/imports.h"
#include "interpose/stacks/modules.h"

namespace memguard {
namespace {

// The driver rejects these by itself, and only then does a repair or an explanation have its reason.
constexpr EnumSet<Work> kAnswerCounts = {Work::transfer, Work::batch, Work::node};

std::vector<RepairJob> jobs_for(const Assessment& found) {
  std::vector<RepairJob> jobs;
  jobs.reserve(found.subjects().size());
  for (const Subject& subject : found.subjects()) {
    RepairJob& job = jobs.emplace_back(RepairJob{subject.transfer, subject.places(), subject.under});
    job.read_source_now = subject.use.read_source_now && subject.use.has(Side::source);
    job.read_source_in_order = !job.read_source_now && (subject.operation.work == Work::batch ||
                                                        job.places.source.what == Place::What::pinned);
    // The pieces say what the memory is, whatever the call claimed.
    for (const Side side : kSides) {
      const Place::What what = job.places[side].what;
      if (what == Place::What::pageable) job.transfer[side].claim = Claim::host;
      if (what == Place::What::device || what == Place::What::managed)
        job.transfer[side].claim = Claim::device;
    }
  }
  for (const Decision& decision : found.decisions()) {
    if (decision.verdict.rule == Rule::peer_unreachable && decision.action == Action::fix)
      jobs[decision.use].through_host = !jobs[decision.use].transfer.is_fill();
    if (decision.verdict.rule == Rule::stale_registration && decision.action == Action::fix)
      jobs[decision.use].stale[decision.verdict.side] = true;
  }
  return jobs;
}

void mark_written(Table& table, const Operation& operation) {
  if (operation.work != Work::transfer && operation.work != Work::batch) return;
  for (const Use& use : operation.uses) {
    const std::optional<Rows> rows = rows_of(use.transfer, Side::destination);
    if (rows && table.may_hold(rows->span().begin)) table.mark_written(rows->span());
  }
}

// Only its caller could be noted, since allocators and signal handlers unmap too.
void cite_unmap(Finding& finding, ThreadState& thread, const Transfer& transfer, Side side) {
  Address caller = 0;
  {
    const Table::View table = thread.table->view();
    if (const Unmap* part = stale_part_under(table, transfer, side)) caller = part->caller;
  }
  if (caller != 0)
    finding.citations.push_back({"unmapped at", thread.runtime->stacks.adopt(frames_at({&caller, 1}))});
}

bool stops_repair(const Decision& decision) {
  return decision.action > Action::fix || (decision.action < Action::fix && decision.verdict.fails);
}

}  // namespace

std::optional<Result> Pipeline::before_call() {
  shielded(runtime_, [&] { act_before_call(); });
  return result_;
}

Result Pipeline::after_call(Status status) {
  result_ = {status};
  shielded(runtime_, [&] { act_after_call(status); });
  return *result_;
}

void Pipeline::report(Status status) {
  result_ = {status};
  shielded(runtime_, [&] {
    assessment_.emplace(call_.site, backend(), call_.operation).check_after();
    for (const Decision& decision : assessment_->decisions())
      record(decision, decision.verdict.cause == Cause::store_dropped ? What::refused : What::forwarded);
  });
}

bool Pipeline::found_fault() const {
  const Decision* strictest = assessment_ ? assessment_->strictest() : nullptr;
  return !assessment_ || (strictest != nullptr && strictest->action != Action::ignore);
}

Assessment& Pipeline::assess(std::optional<Status> status) {
  assessment_.emplace(call_.site, backend(), call_.operation);
  if (!status || !call_.operation.uses.empty()) assessment_->check_before(status);
  return *assessment_;
}

void Pipeline::act_before_call() {
  Assessment& found = assess(std::nullopt);
  if (call_.prove_race) return act_on_race();
  const auto action = [&] {
    return found.strictest() != nullptr ? found.strictest()->action : Action::ignore;
  };
  const auto fixes = [](const Decision& decision) { return decision.action == Action::fix; };
  if (!found.bytes_are_missing() &&
      (found.must_predict() || std::any_of(found.decisions().begin(), found.decisions().end(), fixes)))
    found.check_rejection(std::nullopt);

  if (action() >= Action::refuse && (call_.upper == nullptr || call_.upper->refusal != 0))
    return refuse(*found.strictest());
  if (repair()) return;
  found.drop_guesses();
  // The driver's wrappers will see a library's copy again, may repair it, and report it once.
  if (call_.operation.work == Work::library_copy) return;
  // Nothing is left to forward to where a front end could not complete its own work.
  if (call_.operation.work == Work::cpu_access && !why_not_repaired_.empty())
    return record_all(What::refused);
  if (!kAnswerCounts.contains(call_.operation.work) || may_not_return()) record_all(What::forwarded);
}

void Pipeline::refuse(const Decision& reason) {
  const bool has_status = call_.operation.work != Work::cpu_access;
  const Status status = call_.upper != nullptr ? call_.upper->refusal
                        : has_status           ? backend().actions.refuse(reason.verdict)
                                               : 0;
  result_ = {status, false, reason.use};
  record(reason, What::refused);
}

// The wait that has proved the race has repaired it too.
void Pipeline::act_on_race() {
  const Decision& decision = *assessment_->strictest();
  if (decision.action == Action::ignore || !(*call_.prove_race)(decision.action)) return;
  const Hazard& hazard = **call_.operation.as<const Hazard*>();
  if (hazard.fate != Hazard::Fate::awaited) return record(decision, What::forwarded);
  const bool can_refuse = call_.upper == nullptr || call_.upper->refusal != 0;
  decision.action >= Action::refuse&& can_refuse ? refuse(decision) : record(decision, What::repaired);
}

void Pipeline::act_after_call(Status status) {
  if (status == 0) mark_written(runtime_.table, call_.operation);
  const bool faulted = backend().is_gpu_fault(status);
  if (assessment_ && (status == 0 || faulted)) record_all(What::forwarded);
  if (status == 0 || faulted || backend().is_shutdown(status)) return;

  // What was put off until a captured call runs may be why the driver has rejected it after all.
  if (!assessment_ || (assessment_->bytes_are_missing() && !assessment_->call_fails())) assess(status);
  Assessment& found = *assessment_;
  if (found.call_fails() && recorded_.any()) return;
  if (!found.call_fails()) found.check_rejection(status);
  if (found.call_fails() && repair()) return;
  if (!found.call_fails()) found.check_after();
  record_rejection();
}

// True if that has settled the call.
bool Pipeline::repair() {
  const std::span<const Decision> decisions = assessment_->decisions();
  const Decision* strictest = assessment_->strictest();
  if (strictest == nullptr || strictest->action != Action::fix || assessment_->bytes_are_missing() ||
      !why_not_repaired_.empty() || std::any_of(decisions.begin(), decisions.end(), stops_repair))
    return false;
  if (!call_.own_repair) jobs_ = jobs_for(*assessment_);
  const RepairResult repaired = call_.own_repair ? (*call_.own_repair)()
                                : call_.rebuild  ? (*call_.rebuild)(jobs_[0])
                                                 : memguard::repair(runtime_, backend(), jobs_);
  if (repaired.needless) return true;
  why_not_repaired_ = repaired.why_not;
  if (!why_not_repaired_.empty()) return false;

  result_ = {repaired.status, true};
  mark_written(runtime_.table, call_.operation);
  if (repaired.status != 0) {
    result_->failed_use = repaired.failed_job;
    record_all(What::repair_failed);
    return true;
  }
  for (const Decision& decision : decisions) {
    // A runtime whose rejections must be predicted might not have minded a guess.
    if (call_.counted || (decision.guess && backend().traits.predicts)) continue;
    record(decision, decision.action == Action::fix ? What::repaired : What::left);
  }
  return true;
}

// A pointer that is not named as device memory may be handed to the CPU, and crash the process inside the
// call.
bool Pipeline::may_not_return() const {
  const std::span<const Decision> decisions = assessment_->decisions();
  return std::any_of(decisions.begin(), decisions.end(), [&](const Decision& decision) {
    const Subject& subject = assessment_->subject(decision.use);
    return decision.verdict.fails &&
           (subject.vendor.predicts || decision.verdict.cause == Cause::size_overflow ||
            subject.use.transfer[decision.verdict.side].claim != Claim::device);
  });
}

// Of several reasons, those that ruled a repair out are the news.
void Pipeline::record_rejection() {
  const std::span<const Decision> decisions = assessment_->decisions();
  const bool any_stops = std::any_of(decisions.begin(), decisions.end(), [](const Decision& decision) {
    return decision.verdict.fails && stops_repair(decision);
  });
  for (const Decision& decision : decisions) {
    if (decision.verdict.fails && (!any_stops || stops_repair(decision))) record(decision, What::rejected);
  }
}

void Pipeline::record_all(What what) {
  for (const Decision& decision : assessment_->decisions()) record(decision, what);
}

Handling Pipeline::handling_of(const Decision& decision, What what) {
  Handling handling{.what = what, .status = result_ ? result_->status : 0, .why_not = why_not_repaired_};
  if (call_.upper != nullptr) handling.rejected_by = call_.upper->rejected;
  if (handling.status != 0)
    handling.status_text = call_.upper != nullptr ? call_.upper->status_text(handling.status)
                                                  : backend().status_text(handling.status);
  if (what != What::repaired || jobs_.empty()) return handling;
  handling.plan = jobs_[decision.use].plan;
  for (size_t i = 1; i < jobs_.size() && decision.verdict.rule == Rule::batch_unsupported; ++i)
    handling.plan.steps.insert(handling.plan.steps.end(), jobs_[i].plan.steps.begin(),
                               jobs_[i].plan.steps.end());
  return handling;
}

void Pipeline::record(const Decision& decision, What what) {
  const Verdict& verdict = decision.verdict;
  if (decision.action == Action::ignore || recorded_[index_of(verdict.rule)]) return;
  recorded_.set(index_of(verdict.rule));
  const Outcome outcome = what == What::repaired                          ? Outcome::fixed
                          : what == What::forwarded || what == What::left ? Outcome::reported
                                                                          : Outcome::refused;
  findings_at_site_ = runtime_.reporter.report(verdict.rule, outcome, call_.site, [&](Finding& finding) {
    const Subject& subject = assessment_->subject(decision.use);
    const Judged judged{assessment_->operation(), subject.use, subject.places(), verdict,
                        subject.vendor.vendor};
    const Handling handling = handling_of(decision, what);
    explain(finding, runtime_.table.view(), judged, handling);
    if (verdict.rule == Rule::ipc_orphan) Imports::of(runtime_).explain(finding, *verdict.owner);
    if (verdict.rule == Rule::stale_registration)
      cite_unmap(finding, call_.site.thread(), subject.transfer, verdict.side);
    conclude(finding, judged, handling);
  });
  if (decision.action == Action::abort ||
      (findings_at_site_ != 0 && Policy::of(runtime_).aborts_after(outcome)))
    std::abort();
}

void trace_call(ThreadState& thread, const Route& route, Status status, FunctionRef<std::string()> what) {
  if (!thread.tracing) return;
  shielded(*thread.runtime, [&] {
    thread.runtime->log.print(Verbosity::trace, "memguard: trace " + std::string(route.symbol) + ": " +
                                                    what() + " -> " + std::to_string(status) + '\n');
  });
}

}  // namespace memguard
