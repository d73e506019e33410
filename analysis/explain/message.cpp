#include "analysis/explain/message.h"

#include "analysis/core/text/text.h"

namespace memguard {

std::string message_text(const Finding& finding, int pid, std::optional<int> rank,
                         const StackSource& stacks) {
  std::string text =
      concat("memguard: ", name(finding.outcome), ' ', name(finding.rule), " in ", printable(finding.call));
  if (!finding.runtime_call.empty() && finding.runtime_call != finding.call)
    text += ", from " + printable(finding.runtime_call);
  append(text, " (pid ", pid, rank ? concat(", rank ", *rank) : "", ")\n");
  for (const std::string& line : finding.message) append(text, "  ", printable(line), '\n');

  std::vector<Row> rows;
  const auto add = [&](std::string_view label, const Stack& stack) {
    for (const SiteLine& line : lines_of_site(label, stack)) {
      rows.push_back({printable(line.label), printable(function_text(line.frame)),
                      printable(place_text(line.frame, true))});
    }
  };
  const Stack called = stacks(finding.stack);
  // A fault is the launch's. The call has only noticed it.
  const auto& citations = finding.citations;
  const auto rest = std::ranges::find_if_not(
      citations, [&](const Citation& each) { return finding.fault && each.label.ends_with("launched at"); });
  for (auto launch = citations.begin(); launch != rest; ++launch) add(launch->label, stacks(launch->stack));
  add(rest != citations.begin() ? "noticed at" : finding.access ? "launched at" : "called at", called);
  if (const auto python = by_language(called).python; python && !python->empty()) {
    const std::span<const Frame> native = telling_native_frames(called);
    add("  in native", {native.begin(), native.end()});
  }
  for (const Citation& citation : std::span(rest, citations.end()))
    add(citation.label, stacks(citation.stack));
  return text + columns(rows, "  ");
}

bool refusal_loses_data(Rule rule) { return rule != Rule::bad_free && rule != Rule::bad_mapping; }

std::string ignored_refusals_text(uint64_t refused) {
  return concat(
      "memguard: WARNING: the exit status is 0, but ", count_text(refused, "call"),
      refused == 1 ? " was" : " were",
      " refused and did not happen. The results may be wrong.\n"
      "  MEMGUARD_ABORT_ON_REFUSAL=1 stops at the first, and MEMGUARD_EXITCODE fails such a run.\n");
}

}  // namespace memguard
