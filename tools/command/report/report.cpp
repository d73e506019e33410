#include "tools/command/report/report.h"

#include "analysis/core/text/text.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

void note_skipped(const std::vector<logs::Input>& inputs, logs::Skipped logs::Input::*kind,
                  std::string_view what, std::vector<std::string>& notes) {
  uint64_t count = 0;
  std::string first;
  for (const logs::Input& input : inputs) {
    const logs::Skipped& skipped = input.*kind;
    if (input.records == 0 || skipped.count == 0) continue;
    if (count == 0) first = concat("line ", skipped.first_line, " of ", input.name);
    count += skipped.count;
  }
  if (count != 0) {
    notes.push_back(concat("Skipped ", counted(count, "line"), ' ', what, " (",
                           count == 1 ? "" : "first: ", first, ")."));
  }
}

std::vector<std::string> reading_notes(const logs::Summary& summary, const std::vector<logs::Input>& inputs) {
  std::vector<std::string> notes;
  note_skipped(inputs, &logs::Input::other, "of other output", notes);
  note_skipped(inputs, &logs::Input::damaged, "with a damaged or cut-off record", notes);
  note_skipped(inputs, &logs::Input::too_long, "over the limit of " + size_text(logs::kMaxLineBytes), notes);
  note_skipped(inputs, &logs::Input::too_deep,
               concat("nested past the limit of ", logs::kMaxNesting, " levels"), notes);
  for (const logs::Input& input : inputs) {
    if (!input.error.empty()) {
      notes.push_back(concat("This report is incomplete: ", input.name, ' ', input.error, '.'));
    } else if (input.cut_short) {
      notes.push_back(input.name + " is gzip data that was cut short; what precedes the cut was read.");
    } else if (input.records == 0) {
      notes.push_back(input.name + " is empty.");
    }
  }
  if (summary.repeated_processes != 0) {
    notes.push_back(concat("The records of ", counted(summary.repeated_processes, "process", "processes"),
                           " were given more than once, and counted once."));
  }
  if (summary.filtered_out != 0)
    notes.push_back(concat("The filters hide ", counted(summary.filtered_out, "finding"), '.'));
  if (summary.totals.suppressed != 0) {
    notes.push_back(concat("Suppressions hid ", counted(summary.totals.suppressed, "finding"), '.'));
  }
  std::ranges::move(unchecked_lines(summary), std::back_inserter(notes));
  return notes;
}

}  // namespace

void Report::resolve_ranges() {
  std::map<std::string, size_t> by_line;
  for (logs::Holding& holding : std::exchange(summary.holdings, {})) {
    symbolizer.resolve(holding.held.made, summary.processes[holding.processes[0]].first_time);
    const auto [line, is_new] = by_line.try_emplace(holding.held.line_key(), summary.holdings.size());
    if (is_new) {
      summary.holdings.push_back(std::move(holding));
      continue;
    }
    logs::Holding& first = summary.holdings[line->second];
    first.held.add(holding.held);
    std::ranges::set_union(std::exchange(first.processes, {}), holding.processes,
                           std::back_inserter(first.processes));
  }
  std::ranges::stable_sort(summary.holdings, std::greater(),
                           [](const logs::Holding& one) { return one.held.bytes; });
  for (logs::Sighting& sighting : summary.sightings) {
    for (Stack* stack : {&sighting.range.made, &sighting.range.ended})
      symbolizer.resolve(*stack, summary.processes[sighting.process].first_time);
  }
}

std::optional<logs::Detail> Report::detail(const logs::Site& site) {
  std::optional<logs::Detail> found = summary.detail(site);
  if (!found) return found;
  const uint64_t time = summary.processes[site.detail_process].first_time;
  for (Stack* stack : found->stacks()) symbolizer.resolve(*stack, time);
  // The process may have had no symbols.
  if (found->runtime_call.empty()) found->runtime_call = call_written(found->stack);
  if (found->runtime_call == site.call) found->runtime_call.clear();
  if (found->earlier_failure) symbolizer.resolve(found->earlier_failure->stack, time);
  for (logs::Range& range : found->ranges) {
    symbolizer.resolve(range.made, time);
    symbolizer.resolve(range.ended, time);
  }
  return found;
}

logs::Calls Report::calls(const logs::Site& site) {
  logs::Calls found = summary.calls(site);
  for (Stack* stack : found.stacks())
    symbolizer.resolve(*stack, summary.processes[site.detail_process].first_time);
  return found;
}

Shortage Report::shortage(const logs::Failures& failures) {
  Shortage found = summary.shortage(failures);
  const uint64_t time = summary.processes[failures.process].first_time;
  symbolizer.resolve(found.stack, time);
  for (Holder& holder : found.holders) symbolizer.resolve(holder.made, time);
  return found;
}

Usage Report::usage(size_t process) {
  Usage found = summary.usage(summary.processes[process]);
  const uint64_t time = summary.processes[process].first_time;
  for (Holder& holder : found.timeline.sites) symbolizer.resolve(holder.made, time);
  for (Peak& peak : found.peaks) {
    for (Holder& holder : peak.holders) symbolizer.resolve(holder.made, time);
  }
  return found;
}

std::vector<std::string> Report::notes() const {
  std::vector<std::string> all = reading_notes(summary, inputs);
  for (std::string& note : symbolizer.notes()) all.push_back(std::move(note));
  return all;
}

}  // namespace memguard::command
