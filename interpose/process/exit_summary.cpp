#include "interpose/process/exit_summary.h"

#include <cstdlib>

#include "analysis/core/text/text.h"
#include "analysis/explain/holders.h"
#include "analysis/explain/message.h"

namespace memguard {
namespace {

std::string findings_text(const FindingCounts& counts) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
    if (counts.by_outcome[i] != 0) parts.push_back(concat(counts.by_outcome[i], ' ', kOutcomeNames[i]));
  }
  const std::string text = parts.empty()
                               ? "no findings"
                               : concat(count_text(counts.total(), "finding"), " from ",
                                        count_text(counts.sites, "site"), ": ", joined(parts, ", "));
  return counts.suppressed == 0 ? text : text + ", " + std::to_string(counts.suppressed) + " suppressed";
}

}  // namespace

void write_summary(Runtime& runtime, int exit_status) {
  shielded(runtime, [&] {
    Log& log = runtime.log;
    runtime.reporter.flush_repeats();
    runtime.shortages.flush();
    const FindingCounts findings = runtime.reporter.counts();
    const CallCounts calls = runtime.call_counts();
    std::vector<std::string> notes;
    for (const Notes source : g_summary_notes) {
      if (source != nullptr) std::ranges::move(source(runtime), std::back_inserter(notes));
    }
    if (!log.path().empty()) {
      const std::vector<Holding> held = holdings(runtime.table.view());
      const StackSource stacks = [&](StackId id) { return runtime.stacks.unresolved(id); };
      logs::ProcessEnd end = counts_at_end(calls, findings);
      end.notes = notes;
      end.exit_status = exit_status & 0xff;
      const std::string record =
          summary_record(log.origin(), std::move(end), held, usage_of(runtime.table, stacks), stacks);
      if (!runtime.summed_up.exchange(true)) log.record(record);
    }

    const std::string who = " (pid " + std::to_string(runtime.process.pid) + ")";
    log.print(Verbosity::summary, "memguard: saw " + count_text(calls.copies, "copy", "copies") + ", " +
                                      count_text(calls.fills, "fill") + ", " +
                                      count_text(calls.allocations, "allocation") + " and " +
                                      count_text(calls.frees, "free") + who + '\n');
    if (calls.launches != 0)
      log.print(Verbosity::summary,
                concat("memguard: saw ", count_text(calls.launches, "launch", "launches"), who, '\n'));
    if (calls.blocks != 0)
      log.print(Verbosity::summary,
                "memguard: saw " + count_text(calls.blocks, "block") + " made in pools" + who + '\n');
    for (const std::string& note : notes)
      log.print(Verbosity::summary, concat("memguard: note: ", note, who, '\n'));
    if (const auto& audit = calls.audit) {
      log.print(Verbosity::summary,
                "memguard: CUPTI saw " + count_text(audit->seen, "copy or fill", "copies and fills") +
                    ", of which " + std::to_string(audit->bypassed) + " bypassed memguard" + who + '\n');
    }
    const std::string waited =
        calls.waited_microseconds == 0
            ? ""
            : "; waited " + duration_text(calls.waited_microseconds) + " for queued work";
    const std::string where =
        log.path().empty() || findings.total() == 0 ? "" : "; the log is " + printable(log.path());
    const char* summed_up = std::getenv(kSummedUpVariable);
    const bool said_by_run = summed_up != nullptr && runtime.options.log == summed_up && log.has_file();
    log.print(findings.total() != 0 && !said_by_run ? Verbosity::findings : Verbosity::summary,
              "memguard: " + findings_text(findings) + waited + who + where + '\n');
    const uint64_t refused = runtime.reporter.refusals_that_lose_data();
    if (refused != 0 && exit_status % 256 == 0 && runtime.options.exit_code == 0 && !said_by_run)
      log.print(Verbosity::findings, ignored_refusals_text(refused));
  });
}

}  // namespace memguard
