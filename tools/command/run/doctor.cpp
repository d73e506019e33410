#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "analysis/core/binaries/sanitizer_library.h"
#include "analysis/core/options/options.h"
#include "analysis/core/options/suppressions.h"
#include "analysis/core/text/text.h"
#include "analysis/logs/reader.h"
#include "analysis/memory/shared/layout.h"
#include "analysis/memory/shared/snapshot.h"
#include "tools/command/commands.h"
#include "tools/command/report/phrases.h"
#include "tools/command/run/child_process.h"

namespace memguard::command {
namespace {

enum class Health : uint8_t { kGood, kNote, kBad };
struct Check {
  Health health;
  std::string subject;
  std::string text;
};

// A file with no name, which a child reaches through /proc.
class Scratch {
 public:
  Scratch() : file_(std::tmpfile(), std::fclose) {
    if (!file_) throw Error(concat("cannot make a temporary file: ", std::strerror(errno)));
  }
  int descriptor() const { return fileno(file_.get()); }
  std::string path() const { return concat("/proc/self/fd/", descriptor()); }
  std::string text() const {
    std::string text(64 * kKiB, '\0');
    text.resize(std::max<ssize_t>(pread(descriptor(), text.data(), text.size(), 0), 0));
    return text;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// The path of the first of these libraries that loads; empty if none does.
std::string loadable(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const link_map* map = nullptr;
    void* library = dlopen(name.c_str(), RTLD_LAZY);
    if (library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) return map->l_name;
  }
  return {};
}

class Doctor {
 public:
  std::vector<Check> examine() && {
    check_options();
    check_log();
    check_shared_memory();
    const bool preloaded = check_library();
    const std::string hip =
        loadable({"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"});
    if (preloaded) check_driver(!hip.empty());
    check_cupti();
    check_sanitizer();
    say(hip.empty() ? Health::kNote : Health::kGood, "HIP",
        hip.empty() ? "libamdhip64 was not found; only AMD GPUs need it" : hip);
    return std::move(checks_);
  }

 private:
  void say(Health health, std::string_view subject, std::string_view text) {
    checks_.push_back({health, std::string(subject), std::string(text)});
  }

  void check_options() {
    Complaints complaints;
    options_ = parse_environment(environ, complaints);
    if (!options_.suppress.empty()) Suppressions::load(options_.suppress, complaints);
    for (const std::string& complaint : complaints) say(Health::kBad, "options", complaint);
    if (complaints.empty())
      say(options_.mode == Mode::off ? Health::kNote : Health::kGood, "options",
          concat("the mode is ", name(options_.mode)));
  }

  void check_log() {
    const std::string pattern = options_.log.value_or(std::string(kDefaultLogPath));
    if (pattern.empty()) return say(Health::kNote, "log", "none is written, as MEMGUARD_LOG asks");
    if (pattern == kLogToStderr) return say(Health::kGood, "log", "it goes to stderr");
    const std::string problem = write_problem(own_log_path(pattern));
    say(problem.empty() ? Health::kGood : Health::kBad, "log",
        problem.empty() ? pattern + " can be written" : problem + ". Set MEMGUARD_LOG to another path");
  }

  void check_shared_memory() {
    constexpr std::string_view kLoss =
        "; tables may be private, and then `memguard inspect` and ipc-orphan see nothing";
    struct statvfs space {};
    if (statvfs(layout::kFolder, &space) != 0 || access(layout::kFolder, W_OK) != 0) {
      return say(Health::kNote, "shared memory", concat(layout::kFolder, ": ", std::strerror(errno), kLoss));
    }
    const uint64_t room = space.f_bavail * space.f_frsize;
    const bool tight = room < kMiB;
    say(tight ? Health::kNote : Health::kGood, "shared memory",
        concat(layout::kFolder, " has ", short_size(room), " free, and ",
               counted(list_tables().size(), "table"), " of yours", tight ? kLoss : ""));
  }

  bool check_library() {
    try {
      const std::string library = find_library();
      add_preload(library);
      library_ = library;
      say(Health::kGood, "library", library);
      return true;
    } catch (const Error& error) {
      say(Health::kBad, "library", error.what());
      return false;
    }
  }

  void check_cupti() {
    std::vector<std::string> names;
    const char* home = std::getenv("CUDA_HOME");
    const std::string root = home != nullptr ? home : "/usr/local/cuda";
    for (const std::string& folder :
         {std::string(), root + "/extras/CUPTI/lib64/", root + "/lib64/", root + "/lib/"}) {
      for (const char* file : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"})
        names.push_back(concat(folder, file));
    }
    const std::string path = loadable(names);
    if (!path.empty()) return say(Health::kGood, "CUPTI", path);
    say(options_.cupti ? Health::kBad : Health::kNote, "CUPTI",
        "libcupti is not in LD_LIBRARY_PATH or CUDA_HOME; only MEMGUARD_CUPTI=1 needs it");
  }

  void check_sanitizer() {
    const std::string path = loadable(sanitizer_candidates({&library_, library_.empty() ? 0U : 1U}));
    const std::string trouble = path.empty() ? std::string(kNoSanitizer) : injected_tool();
    if (trouble.empty()) return say(Health::kGood, "Sanitizer API", path);
    say(options_.level == Level::deep ? Health::kBad : Health::kNote, "Sanitizer API",
        "the level `deep` cannot check kernels' own accesses: " + trouble);
  }

  void check_driver(bool has_hip) {
    const Scratch output;
    const Scratch log;
    const Ending ending = run_to_end({own_executable(), "probe"}, [&] {
      constexpr unsigned kPatienceSeconds = 60;
      alarm(kPatienceSeconds);
      dup2(output.descriptor(), STDOUT_FILENO);
      for (const OptionInfo& option : all_options()) unsetenv(std::string(option.variable).c_str());
      setenv("MEMGUARD_VERBOSITY", "quiet", 1);
      setenv("MEMGUARD_LOG", log.path().c_str(), 1);
    });
    std::map<std::string, std::string> facts;
    const std::string text = output.text();
    for (const std::string_view line : split(text, '\n')) {
      const size_t space = std::min(line.find(' '), line.size());
      facts[std::string(line.substr(0, space))] = trimmed(line.substr(space));
    }
    if (ending.exec_error != 0)
      facts["error"] = concat("the probe cannot be started: ", std::strerror(ending.exec_error));
    if (WIFSIGNALED(ending.status)) {
      const int number = WTERMSIG(ending.status);
      facts["error"] = number == SIGALRM ? "the driver did not answer in a minute"
                                         : "the probe was killed by " + signal_name(number);
    }
    if (!facts.contains("driver")) {
      say(has_hip ? Health::kNote : Health::kBad, "CUDA driver",
          facts["error"] + ". Without a GPU, put the simulated driver's folder in LD_LIBRARY_PATH");
      return say(Health::kBad, "repair", "not tried: it needs a CUDA driver");
    }
    say(Health::kGood, "CUDA driver", facts["driver"]);
    const bool layouts = facts["layouts"] == "yes";
    say(layouts ? Health::kGood : Health::kNote, "kernels",
        layouts ? "the driver gives the layout of their parameters"
                : "the driver is too old to give the layout of their parameters (cuFuncGetParamInfo, CUDA "
                  "12.4); only the checks of kernels' arguments are lost");
    logs::Summarizer summarizer;
    logs::LogReader(summarizer).read_file(log.path());
    judge_repair(std::move(summarizer).finish(), facts["bytes"], facts["error"]);
  }

  void judge_repair(const logs::Summary& summary, const std::string& bytes, const std::string& error) {
    if (summary.processes.empty())
      return say(Health::kBad, "repair", "memguard did not attach: it saw none of the probe's calls");
    if (!error.empty()) return say(Health::kBad, "repair", error);
    if (bytes != "right")
      return say(Health::kBad, "repair", "a 2D copy across an unmapped hole delivered wrong bytes");
    if (summary.count("fixed") == 0)
      return say(Health::kNote, "repair",
                 "memguard attached, but this driver copies across a hole by itself");
    say(Health::kGood, "repair",
        "the driver rejected a 2D copy across an unmapped hole; memguard fixed it, and the bytes are right");
  }

  Options options_;
  std::string library_;
  std::vector<Check> checks_;
};

}  // namespace

int doctor(bool as_json, Colour colour) {
  const std::vector<Check> checks = Doctor().examine();
  const bool healthy = std::ranges::count(checks, Health::kBad, &Check::health) == 0;
  if (as_json) {
    constexpr std::array kNames = {"ok", "note", "failed"};
    JsonWriter json(write_output);
    json.add("version", 1)
        .add("healthy", healthy)
        .add_objects("checks", checks, [&](JsonWriter& item, const Check& check) {
          item.add("name", check.subject)
              .add("status", kNames[static_cast<size_t>(check.health)])
              .add("message", check.text);
        });
    json.finish();
  } else {
    const Palette palette(colour, STDOUT_FILENO);
    const std::array names = {palette.good("ok"), palette.wary("note"), palette.bad("FAILED")};
    std::vector<Row> rows;
    rows.reserve(checks.size());
    for (const Check& check : checks)
      rows.push_back({names[static_cast<size_t>(check.health)], check.subject, printable(check.text)});
    write_output(columns(rows, ""));
  }
  return healthy ? kExitClean : kExitFindings;
}

}  // namespace memguard::command
