#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "analysis/core/options/options.h"
#include "analysis/core/options/suppressions.h"
#include "analysis/core/text/text.h"
#include "analysis/explain/message.h"
#include "analysis/memory/shared/snapshot.h"
#include "tools/command/commands.h"
#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"
#include "tools/command/report/text_rows.h"
#include "tools/command/run/child_process.h"
#include "tools/command/run/run_logs.h"

namespace memguard::command {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr size_t kMostSiteLines = 10;

// Puts the flags into the environment, and checks every setting before the program starts.
Options apply_flags(const RunArguments& arguments) {
  for (const auto& [variable, values] : arguments.values) {
    if (values.empty()) continue;
    setenv(variable.c_str(), (variable == "MEMGUARD_RULES" ? joined(values, ",") : values.back()).c_str(), 1);
  }
  Complaints complaints;
  Options options = parse_environment(environ, complaints);
  if (!options.suppress.empty()) {
    Suppressions::load(options.suppress, complaints);
    std::error_code gone;  // then the file could not be loaded either
    setenv("MEMGUARD_SUPPRESS", std::filesystem::absolute(options.suppress, gone).c_str(), 1);
  }
  for (std::string& complaint : complaints) {
    for (const OptionInfo& option : all_options()) {
      const auto given = arguments.values.find(std::string(option.variable));
      if (given != arguments.values.end() && !given->second.empty() &&
          complaint.starts_with(option.variable)) {
        complaint.replace(0, option.variable.size(), concat("--", option.flag));
      }
    }
    complain(complaint);
  }
  if (!complaints.empty()) throw Error("the program was not started.");
  return options;
}

std::string why_inactive(const std::string& program) {
  const std::string path = find_program(program);
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID)) != 0) {
    return program + " is set-uid or set-gid, and the loader preloads nothing into such a program.";
  }
  if (const auto binary = Binary::open(path); binary && !binary->has_loader()) {
    return program + " is linked statically, so no library can be preloaded into it.";
  }
  return "If the program does use a GPU, it may have cleared LD_PRELOAD, or run in a container or on "
         "another host: start `memguard run` there. `memguard doctor` checks this machine.";
}

void print_summary(Report& report, bool program_failed, const std::string& log_words,
                   const Palette& palette) {
  const logs::Summary& summary = report.summary;
  std::string text = palette.bold("memguard: " + headline(summary));
  if (summary.totals.suppressed != 0) append(text, "; ", grouped(summary.totals.suppressed), " suppressed");
  append(text, '\n', site_lines(report, palette, kMostSiteLines));
  const bool ran_short = program_failed && !summary.shortages.empty();
  if (ran_short) {
    append(text, palette.bold("memguard: the last allocation that failed for lack of memory"), '\n',
           shortage_lines(report, summary.shortages[0], palette, false));
  } else {
    for (const std::string& line : unchecked_lines(summary)) append(text, "  ", printable(line), '\n');
  }
  if (!log_words.empty() && (ran_short || !summary.sites.empty()))
    append(text, "  For the whole story: memguard report ", printable(log_words), '\n');
  std::fputs(text.c_str(), stderr);
}

void tell_of_death(const RunArguments& arguments, const Ending& ending) {
  const std::vector<TableFile> tables = list_tables();
  const bool left_table =
      std::ranges::any_of(tables, [&](const TableFile& table) { return table.pid == ending.pid; });
  complain(concat(arguments.command[0], " was killed by ", signal_name(WTERMSIG(ending.status)), '.',
                  left_table ? concat(" For its address map: memguard inspect ", ending.pid) : ""));
}

// So that a shell or a batch system sees what it would have seen without memguard.
[[noreturn]] void die_of(int number) {
  constexpr rlimit kNoCore{};
  setrlimit(RLIMIT_CORE, &kNoCore);
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);
}

}  // namespace

int run(const RunArguments& arguments) {
  const Options options = apply_flags(arguments);
  add_preload(find_library());
  if (options.level == Level::deep && options.mode != Mode::off) add_heap_preload(find_library());
  RunLogs logs(options.log);

  const Ending ending = run_to_end(arguments.command);
  if (ending.exec_error != 0) {
    const std::string& program = arguments.command[0];
    const bool lies_here = program.find('/') == std::string::npos && access(program.c_str(), X_OK) == 0;
    complain(concat("cannot run ", program, ": ", std::strerror(ending.exec_error),
                    lies_here ? "; did you mean ./" + program + "?" : "."));
    return ending.exec_error == ENOENT ? kExitNotFound : kExitCannotRun;
  }

  // A closed stderr must not replace the program's exit status with SIGPIPE.
  std::signal(SIGPIPE, SIG_IGN);
  Report report{logs.read(), {}, Symbolizer()};
  const logs::Summary& summary = report.summary;
  const bool failed = ending.status != 0;
  const bool may_lack_records = summary.processes.empty() || summary.unfinished() != 0;
  const std::string trouble = may_lack_records && !logs.unreadable() ? logs.write_trouble() : "";
  logs.tidy(summary, failed);
  const bool quiet = options.verbosity == Verbosity::quiet;
  if (options.mode == Mode::off) {
    if (!quiet) complain("the mode is `off`, so nothing was checked.");
  } else if (logs.unreadable()) {
    if (!quiet && options.log != kLogToStderr)
      complain("the log is not a plain file, so there is no summary.");
  } else if (summary.processes.empty() && !trouble.empty()) {
    complain(concat("there is no summary, since the log could not be written: ", trouble,
                    ". Findings were only printed."));
  } else if (summary.processes.empty()) {
    complain("no GPU call was seen, so nothing was checked. " + why_inactive(arguments.command[0]));
  } else if (!quiet) {
    const Palette palette(arguments.colour, STDERR_FILENO);
    print_summary(report, failed, logs.words(), palette);
    if (!trouble.empty())
      complain(concat("this may lack findings, since the log could not be written: ", trouble, '.'));
    uint64_t refused = 0;
    for (const logs::Site& site : summary.sites) {
      const std::optional<Rule> rule = rule_named(site.rule);
      if (site.action == "refused" && (!rule || refusal_loses_data(*rule))) refused += site.count;
    }
    if (refused != 0 && !failed && options.exit_code == 0)
      std::fputs(palette.bad(ignored_refusals_text(refused)).c_str(), stderr);
  }
  if (WIFSIGNALED(ending.status)) {
    if (!quiet) tell_of_death(arguments, ending);
    die_of(WTERMSIG(ending.status));
  }
  // The library sets its own process's status, but a script around that process may drop it.
  const int status = WEXITSTATUS(ending.status);
  return status == 0 && !summary.sites.empty() ? static_cast<int>(options.exit_code) : status;
}

}  // namespace memguard::command
