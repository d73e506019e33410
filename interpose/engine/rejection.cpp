#include "interpose/engine/rejection.h"

#include "analysis/explain/transfers.h"
#include "interpose/engine/witness.h"
#include "interpose/util/own_memory.h"

namespace memguard {
namespace {

// The other obstacles are the driver's reasons, and it was not asked.
Verdict reason_for(Table& table, Witness& witness, const Transfer& transfer, const Places& places) {
  for (const Verdict& verdict : obstacles(table.view(), transfer, {places}, OwnMemory())) {
    if (verdict.rule == Rule::bad_pitch) return verdict;
  }
  for (const Side side : {Side::destination, Side::source}) {
    if (const std::optional<Verdict> verdict = witness.missing(transfer, side)) return *verdict;
  }
  return {Rule::driver_error, Cause::unexplained};
}

}  // namespace

void report_rejection(CallSite& site, Backend& backend, const Rejection& rejection) {
  Runtime& runtime = *site.thread().runtime;
  const Transfer& transfer = rejection.transfer;
  Witness witness(runtime.table, backend);
  const Places places = transfer.extent.empty() ? Places{} : witness.places(transfer);
  const Verdict verdict =
      rejection.verdict ? *rejection.verdict : reason_for(runtime.table, witness, transfer, places);
  runtime.reporter.report(verdict.rule, Outcome::refused, site, [&](Finding& finding) {
    finding.result = rejection.status;
    if (!rejection.preface.empty()) finding.say(rejection.preface);
    if (!transfer.extent.empty()) explain_transfer(finding, runtime.table.view(), transfer, places, verdict);
    finding.conclude(rejection.done, rejection.advice);
  });
}

}  // namespace memguard
