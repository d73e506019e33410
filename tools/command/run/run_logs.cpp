#include "tools/command/run/run_logs.h"

#include <glob.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <cstring>
#include <filesystem>
#include <random>

#include "analysis/core/options/options.h"
#include "analysis/core/text/text.h"
#include "analysis/logs/reader.h"
#include "tools/command/commands.h"
#include "tools/command/run/child_process.h"

namespace memguard::command {
namespace {

// With a closing slash; empty if it is gone.
std::string current_folder() {
  std::error_code gone;
  return std::filesystem::current_path(gone) / "";
}

// The program may change its folder before it opens the file.
std::string absolute(const std::string& pattern) {
  return pattern.starts_with('/') ? pattern : boost::replace_all_copy(current_folder(), "%", "%%") + pattern;
}

std::string shell_word(std::string path) {
  const std::string here = current_folder();
  if (path.starts_with(here) && !path.starts_with(here + '-')) path.erase(0, here.size());
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("/._-+:@,=", letter) != nullptr;
  };
  return std::ranges::all_of(path, plain) ? path
                                          : concat('\'', boost::replace_all_copy(path, "'", "'\\''"), '\'');
}

}  // namespace

RunLogs::RunLogs(const std::optional<std::string>& wanted)
    : chosen_by_user_(wanted && !wanted->empty()),
      unwanted_(wanted && wanted->empty()),
      // Pids repeat across hosts, and the random part keeps their runs apart.
      own_word_(concat(getpid(), '-', hex_text(0x10000 | (std::random_device()() & 0xffff)).substr(3))) {
  unsetenv(kSummedUpVariable);
  const char* outer = std::getenv(kRunsVariable);
  setenv(kRunsVariable, (outer != nullptr ? concat(outer, ' ', own_word_) : own_word_).c_str(), 1);
  if (wanted == kLogToStderr) return;
  // One file for each host, since appending over NFS is not atomic.
  const std::string name = concat("memguard.%h.", own_word_, ".jsonl");
  pattern_ = absolute(chosen_by_user_ ? *wanted : name);
  if (unwanted_ || (!chosen_by_user_ && !problem().empty())) {
    const char* folder = std::getenv("TMPDIR");
    pattern_ = absolute(concat(folder != nullptr && *folder != '\0' ? folder : "/tmp", '/', name));
  }
  if (!problem().empty()) throw Error("cannot write the log: " + problem());
  setenv("MEMGUARD_LOG", pattern_.c_str(), 1);
  if (!unreadable()) setenv(kSummedUpVariable, pattern_.c_str(), 1);
  sizes_before_ = matches();
}

bool RunLogs::unreadable() const {
  struct stat status {};
  return pattern_.empty() || (stat(own_log_path(pattern_).c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

logs::Summary RunLogs::read() {
  logs::Summarizer summarizer({.started_by = own_word_});
  logs::LogReader reader(summarizer);
  // Under mpirun, the other ranks' files need not be read. A Slurm task's rank says less: the program may be
  // a launcher that deals out ranks of its own.
  const bool one_rank =
      std::getenv("SLURM_PROCID") == nullptr || std::getenv("OMPI_COMM_WORLD_RANK") != nullptr;
  for (const auto& [path, size] : matches(one_rank ? launcher_rank(environ) : std::nullopt)) {
    const auto before = sizes_before_.find(path);
    const bool is_new = before == sizes_before_.end();
    if (!is_new && size == before->second) continue;
    const uint64_t own_records = summarizer.own_records();
    const uint64_t start = !is_new && size > before->second ? before->second : 0;
    summarizer.reads_midway(start != 0);
    reader.read_file(path, start);
    if (summarizer.own_records() != own_records) {
      paths_.push_back(path);
    } else if (is_new && reader.inputs().back().records == 0) {
      stunted_.push_back(path);
    }
  }
  return std::move(summarizer).finish();
}

// The program may have freed the room since, and a file of another run may be about to get its first record.
std::string RunLogs::write_trouble() const {
  const std::string folder = std::filesystem::path(own_log_path(pattern_)).parent_path();
  struct statvfs room {};
  if (statvfs(folder.c_str(), &room) == 0 && room.f_blocks != 0 &&
      (room.f_bavail == 0 || (room.f_files != 0 && room.f_favail == 0)))
    return concat("the disk of ", folder, " is full");
  const auto is_still_stunted = [&](const std::string& path) {
    constexpr uintmax_t kShortestRecord = 100;
    std::error_code gone;
    return std::filesystem::file_size(path, gone) < kShortestRecord;
  };
  const auto stunted = std::ranges::find_if(stunted_, is_still_stunted);
  return stunted != stunted_.end() ? *stunted + " was made, but a full disk or a quota kept it empty" : "";
}

void RunLogs::tidy(const logs::Summary& summary, bool program_failed) {
  if (chosen_by_user_) return;
  for (const std::string& path : stunted_) unlink(path.c_str());
  const bool dull = summary.sites.empty() && (summary.shortages.empty() || !program_failed) &&
                    summary.warnings.empty() && summary.unfinished() == 0;
  if (!dull && !unwanted_) return;
  for (const std::string& path : std::exchange(paths_, {})) unlink(path.c_str());
}

std::string RunLogs::words() const {
  constexpr size_t kMostPaths = 4;
  if (paths_.size() > kMostPaths) return shell_word(paths_[0].substr(0, paths_[0].rfind('/')));
  std::vector<std::string> words(paths_.size());
  std::ranges::transform(paths_, words.begin(), shell_word);
  return joined(words, " ");
}

std::string RunLogs::problem() const {
  // A folder with a placeholder in its name is not known yet.
  const std::string folder = pattern_.substr(0, pattern_.rfind('/'));
  return expand_log_path(folder, 1, "a", 1) == expand_log_path(folder, 2, "b", 2)
             ? write_problem(own_log_path(pattern_))
             : "";
}

RunLogs::Sizes RunLogs::matches(std::optional<int> rank) const {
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

}  // namespace memguard::command
