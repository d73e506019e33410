#include "analysis/explain/explanation.h"

#include <fmt/format.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/words/launch_words.h"
#include "analysis/explain/words/parts.h"
#include "analysis/explain/words/race_words.h"

namespace memguard {
namespace {

using fmt::format;

size_t entry_of(const Judged& judged) {
  return judged.operation.uses.empty() ? 0 : &judged.use - judged.operation.uses.data();
}

void explain_use(Finding& finding, const Table::View& table, const Judged& judged) {
  const Operation& operation = judged.operation;
  const Use& use = judged.use;
  if (operation.work == Work::batch && operation.uses.size() > 1)
    finding.say(format("entry {} of a batch of {}:", entry_of(judged), operation.uses.size()));
  if (operation.work == Work::graph)
    finding.say(format("node {} of the graph ({}):", use.number, hex_text(use.node)));
  if (!use.arguments.empty()) finding.say(use.arguments);
  if (use.pointer) {
    explain_stale_argument(finding, use, judged.verdict);
  } else if (!use.transfer.extent.empty()) {
    explain_transfer(finding, table, use.transfer, judged.places, judged.verdict, use.only);
  }
  if (operation.instantiated != kNoStack)
    finding.citations.push_back({"instantiated at", operation.instantiated});
}

std::string not_repaired(const Judged& judged, const Handling& handling) {
  if (judged.operation.work == Work::node && info(judged.verdict.rule).can_fix)
    return ": memguard does not rebuild graph nodes";
  return handling.why_not.empty() ? "" : format(": it could not be repaired, because {}", handling.why_not);
}

std::string what_was_done(Finding& finding, const Judged& judged, const Handling& handling) {
  const Work work = judged.operation.work;
  const std::string& status = handling.status_text;
  switch (handling.what) {
    case Handling::What::refused:
      if (work == Work::graph) return format("Refused with error {}; no node has run.", handling.status);
      if (work == Work::launch) return format("Refused with {}; the kernel was not launched.", status);
      if (judged.operation.uses.empty() && work != Work::queued)
        return format("Refused with {}, since the runtime would crash.", status);
      return format("Refused with {}; nothing was changed.", status);
    case Handling::What::forwarded:
      if (work == Work::graph || work == Work::launch) return "Launched unchanged.";
      if (const auto* hazard = judged.operation.as<const Hazard*>();
          hazard != nullptr && (*hazard)->fate == Hazard::Fate::outlasted)
        return "Forwarded unchanged, since the earlier work was not done within 3 s.";
      if (finding.race && finding.race->latent) return "This time the earlier work was over, by luck.";
      if (judged.verdict.cause == Cause::cpu_under_copy) return "The access went on at once.";
      if (handling.status != 0) return format("Forwarded unchanged. The call failed with {}.", status);
      return format("Forwarded unchanged{}.", not_repaired(judged, handling));
    case Handling::What::rejected:
      if (!handling.rejected_by.empty()) return format(fmt::runtime(handling.rejected_by), status);
      if (work == Work::free || work == Work::mapping) return format("The call failed with {}.", status);
      return format("The driver rejected the call with {}{}.{}", status, not_repaired(judged, handling),
                    work == Work::batch && entry_of(judged) != 0
                        ? " It may have run the entries before this one."
                        : "");
    case Handling::What::repaired:
      if (finding.race)
        return format(
            "Waited {} for the earlier work, and then {}.", duration_text(finding.race->waited_microseconds),
            judged.verdict.cause == Cause::cpu_under_copy ? "let the access go on" : "forwarded the call");
      return explain_plan(finding, handling.plan);
    case Handling::What::left:
      return "Left as it is.";
    case Handling::What::repair_failed:
      return format(
          "The repair stopped when a piece failed with {}, which the call returned; earlier pieces may have "
          "arrived.",
          status);
  }
  return {};
}

}  // namespace

void explain(Finding& finding, const Table::View& table, const Judged& judged, const Handling& handling) {
  const Operation& operation = judged.operation;
  if (handling.status != 0) finding.result = handling.status;
  if (const auto* free = operation.as<FreeCall>())
    return explain_bad_free(finding, table, judged.vendor, *free);
  if (const auto* call = operation.as<MappingCall>())
    return explain_bad_mapping(finding, table, judged.vendor, *call);
  if (const auto* access = operation.as<CpuAccess>()) return explain_cpu_access(finding, *access);
  if (const auto* copy = operation.as<UnseenCopy>()) {
    return finding.say(format("CUPTI saw a call of {} that bypassed memguard{}.", copy->symbol,
                              copy->has_wrapper ? "" : ", which has no wrapper for it"));
  }
  if (const auto* hazard = operation.as<const Hazard*>()) return explain_race(finding, table, **hazard);
  if (const auto* access = operation.as<const AccessFault*>()) return explain_access(finding, **access);
  const auto* fault = operation.as<const GpuFault*>();
  if (fault == nullptr) return explain_use(finding, table, judged);
  explain_gpu_fault(finding, table, **fault, handling.status_text);
}

void conclude(Finding& finding, const Judged& judged, const Handling& handling) {
  const Operation& operation = judged.operation;
  if (const auto* access = operation.as<CpuAccess>())
    return conclude_cpu_access(finding, *access, judged.verdict.cause, handling);
  if (const auto* copy = operation.as<UnseenCopy>()) {
    return finding.conclude("It was not checked, and may well be correct.",
                            copy->has_wrapper
                                ? "link the function, or get it from dlsym or cuGetProcAddress, and load no "
                                  "library with RTLD_DEEPBIND"
                                : "use a copy call that memguard knows, or suppress this finding");
  }
  if (const auto* fault = operation.as<const GpuFault*>())
    return finding.conclude("Nothing can be repaired.", advice_for(**fault));
  if (const auto* access = operation.as<const AccessFault*>())
    return finding.conclude("The access went on unchanged.", advice_for(**access));
  if (judged.verdict.cause == Cause::source_changed)
    return finding.conclude("That upload cannot be repaired.");
  const std::string done = what_was_done(finding, judged, handling);
  if (const auto* hazard = operation.as<const Hazard*>()) return finding.conclude(done, advice_for(**hazard));
  if (handling.what == Handling::What::repaired && judged.verdict.cause == Cause::staging_asked_for)
    return finding.say(done);
  if (judged.verdict.cause == Cause::captured_block_ended) {
    return finding.conclude(done,
                            judged.verdict.owner->has(trait::kTensor)
                                ? "keep the captured tensor x, and write x.copy_(new) in place of x = new"
                                : "keep the captured block and copy new data into it, or update the graph");
  }
  const auto* library = operation.as<LibraryCopy>();
  if (library != nullptr && library->variable && judged.verdict.cause == Cause::past_allocation)
    return finding.conclude(
        done, "keep offset plus count within the variable's size, which cudaGetSymbolSize gives");
  finding.conclude(done, library != nullptr ? library->advice : "");
}

}  // namespace memguard
