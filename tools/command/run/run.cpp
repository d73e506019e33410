#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>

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

namespace memguard::command {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr size_t kMostSiteLines = 10;

// The program may change its folder before it opens the file.
std::string absolute(const std::string& path, bool is_pattern) {
  std::error_code gone;
  std::string full = std::filesystem::current_path(gone);
  if (path.starts_with('/') || gone) return path;
  if (is_pattern) boost::replace_all(full, "%", "%%");
  return concat(full, full == "/" ? "" : "/", path);
}

std::string shell_word(std::string path) {
  const std::string here = absolute("", false);
  if (path.starts_with(here) && !path.starts_with(here + '-')) path.erase(0, here.size());
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("/._-+:@,=", letter) != nullptr;
  };
  return std::ranges::all_of(path, plain) ? path
                                          : concat('\'', boost::replace_all_copy(path, "'", "'\\''"), '\'');
}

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
    setenv("MEMGUARD_SUPPRESS", absolute(options.suppress, false).c_str(), 1);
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

// The files that this run writes to. A log is always asked for, since its `process` records are the
// evidence that memguard was active.
class RunLogs {
  using Sizes = std::map<std::string, uint64_t>;

 public:
  explicit RunLogs(const std::optional<std::string>& wanted)
      : chosen_by_user_(wanted && !wanted->empty()), unwanted_(wanted && wanted->empty()) {
    unsetenv(kSummedUpVariable);
    if (wanted == kLogToStderr) return;
    // One file for each host, since appending over NFS is not atomic. Pids repeat across hosts, and the
    // random part keeps their runs apart.
    const std::string name =
        concat("memguard.%h.", getpid(), '-', hex_text(0x10000 | (std::random_device()() & 0xffff)).substr(3),
               ".jsonl");
    pattern_ = absolute(chosen_by_user_ ? *wanted : name, true);
    if (unwanted_ || (!chosen_by_user_ && !problem().empty())) {
      const char* folder = std::getenv("TMPDIR");
      pattern_ = absolute(concat(folder != nullptr && *folder != '\0' ? folder : "/tmp", '/', name), true);
    }
    if (!problem().empty()) throw Error("cannot write the log: " + problem());
    setenv("MEMGUARD_LOG", pattern_.c_str(), 1);
    if (!unreadable()) setenv(kSummedUpVariable, pattern_.c_str(), 1);
    sizes_before_ = matches();
  }

  // Whether the log goes to a terminal, a pipe or the like.
  bool unreadable() const {
    struct stat status {};
    return pattern_.empty() ||
           (stat(own_log_path(pattern_).c_str(), &status) == 0 && !S_ISREG(status.st_mode));
  }

  logs::Summary read() {
    logs::Summarizer summarizer;
    logs::LogReader reader(summarizer);
    // Under mpirun, the other ranks' files belong to their own `memguard run`. A Slurm task's rank says
    // less: the program may be a launcher that deals out ranks of its own.
    const bool one_rank =
        std::getenv("SLURM_PROCID") == nullptr || std::getenv("OMPI_COMM_WORLD_RANK") != nullptr;
    for (const auto& [path, size] : matches(one_rank ? launcher_rank(environ) : std::nullopt)) {
      const uint64_t before = sizes_before_[path];
      if (size == before) continue;
      paths_.push_back(path);
      reader.read_file(path, size > before ? before : 0);
    }
    return std::move(summarizer).finish();
  }

  // Removes the files that nobody asked for, unless they have something to tell.
  void tidy(const logs::Summary& summary, bool program_failed) {
    const bool dull = summary.sites.empty() && (summary.shortages.empty() || !program_failed) &&
                      summary.warnings.empty() && summary.unfinished() == 0;
    if (chosen_by_user_ || !(dull || unwanted_)) return;
    for (const std::string& path : std::exchange(paths_, {})) unlink(path.c_str());
  }

  // The arguments for `memguard report`; empty if no file is left.
  std::string words() const {
    constexpr size_t kMostPaths = 4;
    if (paths_.size() > kMostPaths) return shell_word(paths_[0].substr(0, paths_[0].rfind('/')));
    std::vector<std::string> words(paths_.size());
    std::ranges::transform(paths_, words.begin(), shell_word);
    return joined(words, " ");
  }

 private:
  std::string problem() const {
    // A folder with a placeholder in its name is not known yet.
    const std::string folder = pattern_.substr(0, pattern_.rfind('/'));
    return expand_log_path(folder, 1, "a", 1) == expand_log_path(folder, 2, "b", 2)
               ? write_problem(own_log_path(pattern_))
               : "";
  }

  // The plain files that the pattern can name, with their sizes.
  Sizes matches(std::optional<int> rank = std::nullopt) const {
    std::string wildcard;
    for (size_t i = 0; i < pattern_.size(); ++i) {
      const std::string letter = pattern_[i] == '%' ? folded(pattern_.substr(++i, 1)) : "";
      if (letter == "h") wildcard += '*';
      if (letter == "p" || letter == "r") wildcard += letter == "r" && rank ? concat(*rank) : "[0-9]*";
      if (letter.empty() || letter == "%")
        append(wildcard, std::strchr("*?[\\", pattern_[i]) != nullptr ? "\\" : "", pattern_[i]);
    }
    Sizes sizes;
    glob_t found{};
    glob(wildcard.c_str(), 0, nullptr, &found);
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
      struct stat status {};
      if (stat(path, &status) == 0 && S_ISREG(status.st_mode)) sizes[path] = status.st_size;
    }
    globfree(&found);
    return sizes;
  }

  bool chosen_by_user_;
  bool unwanted_;
  std::string pattern_;  // empty for stderr
  Sizes sizes_before_;
  std::vector<std::string> paths_;
};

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
  if (summary.sites.empty() && summary.unfinished() == 0)
    append(text, "; checked ", calls_text(summary.totals));
  if (summary.totals.suppressed != 0) append(text, "; ", grouped(summary.totals.suppressed), " suppressed");
  append(text, '\n', site_lines(report, palette, kMostSiteLines));
  if (summary.totals.not_judged != 0) append(text, "  ", not_judged_text(summary.totals), '\n');
  const bool ran_short = program_failed && !summary.shortages.empty();
  if (ran_short)
    append(text, palette.bold("memguard: the last allocation that failed for lack of memory"), '\n',
           shortage_lines(report, summary.shortages[0], palette, false));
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
  logs.tidy(summary, failed);
  const bool quiet = options.verbosity == Verbosity::quiet;
  if (options.mode == Mode::off) {
    if (!quiet) complain("the mode is `off`, so nothing was checked.");
  } else if (logs.unreadable()) {
    if (!quiet && options.log != kLogToStderr)
      complain("the log is not a plain file, so there is no summary.");
  } else if (summary.processes.empty()) {
    complain("no GPU call was seen, so nothing was checked. " + why_inactive(arguments.command[0]));
  } else if (!quiet) {
    const Palette palette(arguments.colour, STDERR_FILENO);
    print_summary(report, failed, logs.words(), palette);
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
