#include "interpose/engine/guard.h"

#include "analysis/explain/ownership.h"
#include "analysis/explain/transfers.h"
#include "analysis/text.h"
#include "interpose/engine/imports.h"
#include "interpose/engine/inquiry.h"

namespace memguard {
namespace {

class Guard {
 public:
  Guard(ThreadState& thread, const Route& route, const CopyCall& call, std::optional<CopyResult>& result)
      : runtime_(*thread.runtime),
        route_(route),
        call_(call),
        backend_(route.library->backend(runtime_)),
        site_(thread, route.name),
        inquiry_(site_, backend_, call),
        result_(result) {}

  // Everything that can be decided without the driver's answer. False if the call is still to be forwarded.
  bool settle_before_call() {
    inquiry_.judge_before_call();
    if (!inquiry_.bytes_are_missing() && (inquiry_.is_predicted() || inquiry_.wants_repair()))
      inquiry_.judge_obstacles(std::nullopt);
    if (const Charge* charge = inquiry_.refusal()) {
      result_ = {backend_.refusal(charge->verdict), false, charge->entry};
      report(*charge, Outcome::refused,
             "Refused with " + backend_.status_text(result_->status) + "; nothing was changed.");
      return true;
    }
    if (try_repair()) return true;
    inquiry_.drop_guesses();
    if (may_not_return()) report_all(Outcome::reported, forwarded_text()), logged_ = true;
    return false;
  }

  void settle_after_call(Status status) {
    if (status == 0) {
      mark_written();
      if (!logged_) report_all(Outcome::reported, forwarded_text());
      return;
    }
    if (backend_.is_gpu_fault(status)) {
      if (!logged_) report_all(Outcome::reported, "Forwarded unchanged. " + failure_text(backend_, status));
      return notice_failure(site_.thread(), route_, status);
    }
    if (backend_.is_shutdown(status)) return;
    if (call_.answered) inquiry_.judge_before_call();
    if (logged_ && inquiry_.has_obstacle()) return;
    if (!inquiry_.has_obstacle()) inquiry_.judge_obstacles(status);
    if (inquiry_.has_obstacle() && try_repair()) return;
    if (!inquiry_.has_obstacle()) inquiry_.charge_driver_error();
    report_rejection(status);
  }

  void trace() {
    const std::string what = call_.transfers.size() == 1
                                 ? transfer_text(call_.transfers[0], {})
                                 : count_text(call_.transfers.size(), "entry", "entries");
    trace_call(site_.thread(), route_, what, result_->status);
  }

 private:
  std::string forwarded_text() const { return "Forwarded unchanged" + not_repaired_text() + '.'; }
  std::string not_repaired_text() const {
    if (call_.is_graph_node &&
        info(inquiry_.charges().empty() ? Rule::driver_error : inquiry_.charges()[0].verdict.rule).can_fix) {
      return ": memguard does not rebuild graph nodes";
    }
    return why_not_.empty() ? "" : ": it could not be repaired, because " + std::string(why_not_);
  }

  // A pointer that is not named as device memory may be handed to the CPU, and crash the process inside the
  // call.
  bool may_not_return() const {
    return std::any_of(inquiry_.charges().begin(), inquiry_.charges().end(), [&](const Charge& charge) {
      return charge.obstacle && (backend_.traits.predicts || charge.verdict.cause == Cause::size_overflow ||
                                 call_.transfers[charge.entry][charge.verdict.side].claim != Claim::device);
    });
  }

  void mark_written() {
    for (const Transfer& transfer : call_.transfers) {
      const std::optional<Rows> rows =
          call_.is_graph_node ? std::nullopt : rows_of(transfer, Side::destination);
      if (rows && runtime_.table.may_hold(rows->span().begin)) runtime_.table.mark_written(rows->span());
    }
  }

  bool try_repair() {
    if (!inquiry_.wants_repair() || !inquiry_.allows_repair() || !why_not_.empty()) return false;
    jobs_ = inquiry_.repair_jobs();
    const RepairResult repaired = repair(runtime_.table, backend_, runtime_.options.repair, jobs_);
    if (!repaired.why_not.empty()) return why_not_ = repaired.why_not, jobs_.clear(), false;

    result_ = {repaired.status, true};
    mark_written();
    if (repaired.status != 0) {
      result_->failed_entry = repaired.failed_job;
      report_all(Outcome::refused, "The repair stopped when a piece failed with " +
                                       backend_.status_text(repaired.status) +
                                       ", which the call returned; earlier pieces may have arrived.");
      notice_failure(site_.thread(), route_, repaired.status);
      return true;
    }
    for (const Charge& charge : inquiry_.charges()) {
      if (charge.guess && backend_.traits.predicts) continue;  // this runtime might not have minded
      charge.action == Action::fix ? report(charge, Outcome::fixed, {})
                                   : report(charge, Outcome::reported, "Left as it is.");
    }
    return true;
  }

  // Of several obstacles, those that ruled a repair out are the news.
  void report_rejection(Status status) {
    const std::vector<Charge>& charges = inquiry_.charges();
    const auto blocks = [](const Charge& charge) { return charge.action != Action::fix; };
    const bool any_blocks = std::any_of(charges.begin(), charges.end(), [&](const Charge& charge) {
      return charge.obstacle && blocks(charge);
    });
    for (const Charge& charge : charges) {
      if (!charge.obstacle || (any_blocks && !blocks(charge))) continue;
      report(charge, Outcome::refused,
             "The driver rejected the call with " + backend_.status_text(status) + not_repaired_text() +
                 (charge.entry == 0 ? "." : ". It may have run the entries before this one."));
    }
  }

  void report_all(Outcome outcome, const std::string& done) {
    for (const Charge& charge : inquiry_.charges()) report(charge, outcome, done);
  }

  void report(const Charge& charge, Outcome outcome, std::string_view done) {
    // A batch is one finding for each rule, however many entries break it.
    const auto bit = uint32_t{1} << static_cast<unsigned>(charge.verdict.rule);
    if ((std::exchange(reported_rules_, reported_rules_ | bit) & bit) != 0) return;
    runtime_.reporter.report(charge.verdict.rule, outcome, site_,
                             [&](Finding& finding) { describe(finding, charge, done); });
  }

  void describe(Finding& finding, const Charge& charge, std::string_view done) {
    const size_t entries = call_.transfers.size();
    if (result_ && result_->status != 0) finding.result = result_->status;
    if (entries > 1)
      finding.say("entry " + std::to_string(charge.entry) + " of a batch of " + std::to_string(entries) +
                  ':');
    if (entries != 0 && !call_.transfers[charge.entry].extent.empty()) {
      const Places& places = inquiry_.places(charge.entry);
      explain_transfer(finding, runtime_.table.view(), call_.transfers[charge.entry], places, charge.verdict);
    }
    if (charge.verdict.rule == Rule::ipc_orphan)
      Imports::of(runtime_).explain(finding, *charge.verdict.owner);
    if (!done.empty()) return finding.conclude(done);

    Plan whole = jobs_[charge.entry].plan;
    if (charge.verdict.rule == Rule::batch_unsupported) {
      for (size_t i = 1; i < jobs_.size(); ++i)
        whole.steps.insert(whole.steps.end(), jobs_[i].plan.steps.begin(), jobs_[i].plan.steps.end());
    }
    const std::string sent = explain_plan(finding, whole);
    charge.verdict.cause == Cause::staging_asked_for ? finding.say(sent) : finding.conclude(sent);
  }

  Runtime& runtime_;
  const Route& route_;
  const CopyCall& call_;
  Backend& backend_;
  CallSite site_;
  CallInquiry inquiry_;
  std::optional<CopyResult>& result_;  // set as soon as it is known, in case logging fails
  std::vector<RepairJob> jobs_;
  std::string_view why_not_;
  uint32_t reported_rules_ = 0;
  bool logged_ = false;
};

}  // namespace

CopyResult guard_copy(ThreadState& thread, const Route& route, const CopyCall& call) {
  Runtime& runtime = *thread.runtime;
  std::optional<CopyResult> result;
  if (call.answered) result = {*call.answered};
  std::optional<Guard> guard;
  bool settled = false;
  shielded(runtime, [&] {
    guard.emplace(thread, route, call, result);
    settled = !call.answered && guard->settle_before_call();
  });
  if (!result) result = {call.forward()};
  shielded(runtime, [&] {
    if (!settled) guard->settle_after_call(result->status);
    if (thread.tracing) guard->trace();
  });
  return *result;
}

void notice_failure(ThreadState& thread, const Route& route, Status status) {
  Runtime& runtime = *thread.runtime;
  shielded(runtime, [&] {
    Backend& backend = route.library->backend(runtime);
    if (!backend.is_gpu_fault(status) || backend.gpu_fault_reported.exchange(true)) return;
    CallSite site(thread, route.name);
    runtime.reporter.report(Rule::driver_error, Outcome::reported, site, [&](Finding& finding) {
      finding.result = status;
      finding.say(failure_text(backend, status));
      explain_gpu_fault(finding, runtime.table.view());
      finding.conclude(
          "Nothing can be repaired.",
          "keep memory mapped until the kernels that use it have run; compute-sanitizer finds the kernel");
    });
  });
}

std::string failure_text(Backend& backend, Status status) {
  return "The call failed with " + backend.status_text(status) + '.';
}

void trace_call(ThreadState& thread, const Route& route, const std::string& what, Status status) {
  thread.runtime->log.print(Verbosity::trace, "memguard: trace " + std::string(route.symbol) + ": " + what +
                                                  " -> " + std::to_string(status) + '\n');
}

}  // namespace memguard
