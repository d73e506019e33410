#include "analysis/explain/message.h"

#include "analysis/text.h"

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
    if (const Frame* frame = own_frame(stack))
      rows.push_back(
          {printable(label), printable(function_text(*frame)), printable(place_text(*frame, true))});
  };
  add("called at", stacks(finding.stack));
  if (!finding.python.empty()) {
    const PythonFrame& frame = finding.python.front();
    rows.push_back({"in Python", printable(frame.function), printable(concat(frame.file, ':', frame.line))});
  }
  for (const Citation& citation : finding.citations) add(citation.label, stacks(citation.stack));
  return text + columns(rows, "  ");
}

}  // namespace memguard
