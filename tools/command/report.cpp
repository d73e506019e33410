#include "tools/command/report.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "analysis/core/rules.h"
#include "analysis/core/text/text.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

namespace fs = std::filesystem;

logs::Filter filter_of(const ReportArguments& arguments) {
  logs::Filter filter;
  for (const std::string& rule : arguments.rules)
    filter.rules.push_back(chosen("--rule", rule, rule_names()));
  for (const std::string& action : arguments.actions) {
    filter.actions.push_back(chosen("--action", action, {kOutcomeNames.begin(), kOutcomeNames.end()}));
  }
  for (const std::string& span : arguments.ranks) {
    const std::vector<std::string_view> ends = split(span, '-');
    const auto first = parse_number(trimmed(ends.front()));
    const auto last = parse_number(trimmed(ends.back()));
    if (ends.size() > 2 || !first || !last || *first > *last) {
      throw Error(concat("--rank: '", span, "' is neither a rank nor a span such as 0-7."));
    }
    filter.ranks.emplace_back(*first, *last);
  }
  if (!arguments.address.empty()) filter.address = parse_address(arguments.address);
  return filter;
}

std::string format_of(const ReportArguments& arguments) {
  const std::vector<std::string_view> formats = {"text", "json", "sarif", "html"};
  if (!arguments.format.empty()) return chosen("--format", arguments.format, formats);
  for (const std::string_view format : formats) {
    if (folded(arguments.output).ends_with(concat('.', format))) return std::string(format);
  }
  return "text";
}

// A line on a terminal's stderr that appears only if reading takes a while.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
  }

  void update(uint64_t done, uint64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (!on_terminal_ || now - last_ < std::chrono::milliseconds(250)) return;
    last_ = now;
    shown_ = true;
    const std::string share =
        total == 0 ? "" : concat(" of ", grouped(total >> 20), " MiB (", done * 100 / total, "%)");
    std::fputs(
        concat("\rmemguard: read ", grouped(done >> 20), total == 0 ? " MiB" : share, "\x1b[K").c_str(),
        stderr);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  bool shown_ = false;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// The sites' stacks wait until they are written.
void resolve_ranges(logs::Summary& summary, Symbolizer& symbolizer) {
  for (logs::Holding& holding : summary.holdings) {
    symbolizer.resolve(holding.held.made, summary.processes[holding.processes[0]].first_time);
  }
  for (logs::Sighting& sighting : summary.sightings) {
    for (Stack* stack : {&sighting.range.made, &sighting.range.ended})
      symbolizer.resolve(*stack, summary.processes[sighting.process].first_time);
  }
}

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
  return notes;
}

void refuse_to_overwrite_logs(const std::string& output, const std::vector<logs::Input>& inputs) {
  for (const logs::Input& input : inputs) {
    if (std::error_code absent; input.records != 0 && fs::equivalent(input.name, output, absent))
      throw Error(concat("--output: ", output, " is one of the logs, and would be overwritten."));
  }
}

}  // namespace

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

std::optional<Frame> Report::location(const logs::Site& site) {
  std::optional<logs::Detail> found = summary.detail(site);
  if (!found) return std::nullopt;
  symbolizer.resolve(found->stack, summary.processes[site.detail_process].first_time);
  const Frame* frame = culprit(*found);
  return frame != nullptr ? std::optional(*frame) : std::nullopt;
}

std::vector<std::string> Report::notes() const {
  std::vector<std::string> all = reading_notes(summary, inputs);
  for (std::string& note : symbolizer.notes()) all.push_back(std::move(note));
  return all;
}

std::string chosen(std::string_view flag, const std::string& typed,
                   const std::vector<std::string_view>& names) {
  std::string value = folded(typed);
  if (std::ranges::find(names, value) != names.end()) return value;
  throw Error(
      concat(flag, ": there is no '", typed, "'; did you mean '", nearest_spelling(typed, names), "'?"));
}

uint64_t parse_address(const std::string& text) {
  const std::string digits = folded(text);
  const auto address = parse_number(std::string_view(digits).substr(digits.starts_with("0x") ? 2 : 0), 16);
  if (!address) throw Error(concat("--address: '", text, "' is not a hex address such as 0x7f40a0000000."));
  return *address;
}

int report(const ReportArguments& arguments) {
  const std::string format = format_of(arguments);
  for (const std::string& folder : arguments.binaries) {
    if (std::error_code absent; !fs::is_directory(folder, absent))
      throw Error("--binaries: " + folder + " is not a folder.");
  }
  std::vector<std::string> paths = arguments.paths;
  if (paths.empty()) {
    struct stat input {};
    const bool piped =
        fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
    paths.emplace_back(piped ? "-" : ".");
  }

  if (arguments.follow) {
    if (format != "text" || !arguments.output.empty() || !arguments.address.empty())
      throw Error("--follow writes text to standard output, and takes no --address.");
    return follow(arguments, paths, filter_of(arguments));
  }

  logs::Summarizer summarizer(filter_of(arguments));
  std::vector<logs::Input> inputs;
  {
    ProgressLine progress;
    logs::LogReader reader(summarizer, [&](uint64_t done, uint64_t total) { progress.update(done, total); });
    reader.read_paths(paths);
    inputs = reader.inputs();
    // A CI runner's standard input is often an empty pipe, which must not pass for a clean log.
    if (arguments.paths.empty() && paths[0] == "-" && inputs[0].lines == 0 && inputs[0].error.empty()) {
      reader.read_paths({"."});
      inputs.assign(reader.inputs().begin() + 1, reader.inputs().end());
    }
  }
  bool failed = false;
  for (const logs::Input& input : inputs) {
    if (!input.error.empty())
      complain(concat(input.name == "." ? "this folder" : input.name, ' ', input.error, '.'));
    failed |= !input.error.empty();
  }
  if (failed && std::ranges::all_of(inputs, [](const logs::Input& input) { return input.records == 0; })) {
    return kExitTrouble;
  }
  refuse_to_overwrite_logs(arguments.output, inputs);

  Report made{std::move(summarizer).finish(), std::move(inputs), Symbolizer(arguments.binaries)};
  resolve_ranges(made.summary, made.symbolizer);
  const bool to_stdout = arguments.output.empty() || arguments.output == "-";
  const Palette palette(arguments.colour, to_stdout ? STDOUT_FILENO : -1);
  write_to(arguments.output, [&](const TextSink& sink) {
    if (format == "json") json_report(made, sink);
    if (format == "sarif") sarif_report(made, arguments.source_root, sink);
    if (format == "html") html_report(made, sink);
    if (format == "text") text_report(made, palette, arguments.full, sink);
  });
  return failed ? kExitTrouble : made.summary.sites.empty() ? kExitClean : kExitFindings;
}

}  // namespace memguard::command
