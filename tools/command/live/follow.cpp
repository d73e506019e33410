#include "tools/command/live/follow.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"
#include "tools/command/report/text_rows.h"

namespace memguard::command {
namespace {

volatile std::sig_atomic_t g_status = kExitClean;

class Follower {
 public:
  Follower(const ReportArguments& arguments, logs::Filter filter)
      : filter_(std::move(filter)),
        report_{{}, {}, Symbolizer(arguments.binaries)},
        palette_(arguments.colour, STDOUT_FILENO),
        full_(arguments.full) {}

  void take(const logs::RecordParser& record) {
    if (!record.has_detail() && record.header().type != "repeats") return;
    logs::Summarizer one(filter_);
    one.add(record);
    report_.summary = std::move(one).finish();
    const logs::Summary& summary = report_.summary;
    for (const logs::Failures& failures : summary.shortages)
      write_output(concat('\n', palette_.bold("Out of memory"), '\n',
                          shortage_lines(report_, failures, palette_, full_)));
    for (const logs::Warning& warning : summary.warnings)
      write_output(concat(palette_.wary("warning"), " from ", processes_text(summary, warning.processes),
                          ": ", printable(warning.message), '\n'));
    for (const logs::Site& site : summary.sites) show(site, record);
  }

 private:
  void show(const logs::Site& site, const logs::RecordParser& record) {
    g_status = kExitFindings;
    const logs::Header& header = record.header();
    size_t& number = own_numbers_[{std::string(header.process.run), header.label.site.value_or(0)}];
    if (site.first_record) {
      const auto [entry, is_new] =
          numbers_.try_emplace(site_key(header.label, record.read<logs::Calls>()), numbers_.size() + 1);
      number = entry->second;
      if (is_new) return write_output(site_text(report_, site, number, palette_, full_));
    }
    write_output(concat(number != 0 ? palette_.bold(concat('#', number, ' ')) : "",
                        palette_.action(site.action, printable(concat(site.action, ' ', site.rule))),
                        " again: ", spread_text(report_.summary, site), '\n'));
  }

  logs::Filter filter_;
  Report report_;
  Palette palette_;
  bool full_;
  std::map<std::string, size_t> numbers_;  // by the key of a site
  // By a process, and its number for the site.
  std::map<std::pair<std::string, uint64_t>, size_t> own_numbers_;
};

}  // namespace

int follow(const ReportArguments& arguments, const std::vector<std::string>& paths, logs::Filter filter) {
  // All that was shown has been flushed.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { _exit(g_status); });
  Follower follower(arguments, std::move(filter));
  logs::LogReader reader([&](const logs::RecordParser& record) { follower.take(record); });
  for (const std::string& path : paths) {
    std::error_code absent;
    if (path != "-" && !std::filesystem::exists(path, absent))
      complain(path + " is not there yet; waiting for it.");
    if (path != "-" && !std::filesystem::is_other(path, absent)) continue;
    if (paths.size() > 1) throw Error("--follow takes files and folders, or one pipe alone.");
    reader.read_paths(paths);
    const logs::Input& input = reader.inputs().front();
    if (!input.error.empty()) throw Error(concat(input.name, ' ', input.error, '.'));
    return g_status;
  }
  for (std::set<std::string> said;; std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    for (const logs::Input& input : reader.read_appended(paths)) {
      if (said.insert(input.name).second) complain(concat(input.name, ' ', input.error, '.'));
    }
  }
}

}  // namespace memguard::command
