// `memguard report`: reads the logs, and chooses the format.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "analysis/core/rules.h"
#include "analysis/core/text/text.h"
#include "tools/command/commands.h"
#include "tools/command/html/page.h"
#include "tools/command/live/follow.h"
#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"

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

void refuse_to_overwrite_logs(const std::string& output, const std::vector<logs::Input>& inputs) {
  for (const logs::Input& input : inputs) {
    if (std::error_code absent; input.records != 0 && fs::equivalent(input.name, output, absent))
      throw Error(concat("--output: ", output, " is one of the logs, and would be overwritten."));
  }
}

}  // namespace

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
  made.resolve_ranges();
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
