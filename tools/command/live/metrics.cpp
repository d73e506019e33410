// This user's live tables, in Prometheus's text format.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "analysis/explain/holders.h"
#include "analysis/memory/shared/layout.h"
#include "tools/command/commands.h"

namespace memguard::command {
namespace {

// A table is another process's word, and a scraper pays for every series.
constexpr size_t kMostProcesses = 256;
constexpr size_t kMostSeriesOfProcess = 128;  // in each metric
constexpr size_t kLongestLabel = 64;

enum Metric : size_t { kBytes, kCalls, kFindings, kShortages, kProcesses, kLeftOut, kMetricCount };
struct Family {
  std::string_view name, type, help;
};
constexpr std::array<Family, kMetricCount> kFamilies = {{
    {"memguard_memory_bytes", "gauge",
     "Memory that a process holds. Blocks and cached bytes stand in the place of their pools."},
    {"memguard_calls_total", "counter", "Calls that memguard has seen."},
    {"memguard_findings_total", "counter", "Findings that were not suppressed."},
    {"memguard_failed_allocations_total", "counter", "Allocations that failed for lack of memory."},
    {"memguard_processes", "gauge", "Guarded processes that are running."},
    {"memguard_processes_left_out", "gauge",
     "Those of them that have no series: unreadable, or past the limit."},
}};

std::string label(std::string_view name, std::string_view value) {
  std::string text = concat(',', name, "=\"");
  for (const char letter : valid_utf8(value.substr(0, kLongestLabel))) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    const bool is_control = static_cast<unsigned char>(letter) < ' ' || letter == '\x7f';
    text += letter == '\n' ? 'n' : is_control ? '?' : letter;
  }
  return text + '"';
}

// As nvidia-smi and DCGM write it.
std::string dashed(std::string uuid) {
  constexpr size_t kDigits = 32;
  if (uuid.size() != kDigits) return uuid;
  for (const size_t at : {20, 16, 12, 8}) uuid.insert(at, 1, '-');
  return "GPU-" + uuid;
}

struct Process {
  std::string labels;
  Size bytes = 0;
  std::array<std::map<std::string, uint64_t>, kMetricCount> series;  // by their further labels

  void add(Metric metric, const std::string& more, uint64_t value) {
    if (series[metric].size() < kMostSeriesOfProcess || series[metric].contains(more))
      series[metric][more] += value;
  }
};

Process read_process(const TableFile& table) {
  const Snapshot snapshot = read_snapshot(table.name);
  // Pids repeat between containers, and the end of a table's name does not.
  Process process{label("pid", concat(table.pid)) +
                  label("run", table.name.substr(table.name.rfind('.') + 1)) +
                  label("rank", snapshot.rank ? concat(*snapshot.rank) : "") +
                  label("program", file_name(snapshot.program))};
  for (const auto& [site, count, bytes, growing] : ledger_of(snapshot).entries()) {
    process.bytes += bytes;
    process.add(kBytes,
                label("device", site.device == kNoDevice ? "host" : concat(site.device)) +
                    label("uuid", dashed(snapshot.uuid_of(site.device))) + label("kind", site.kind_name()),
                bytes);
  }
  process.add(kShortages, "", 0);
  for (const auto& [name, value] : snapshot.numbers) {
    const std::vector<std::string_view> words = split(name, ' ');
    if (name.starts_with(layout::kCallsNumber)) process.add(kCalls, label("call", words[1]), value);
    if (name.starts_with(layout::kFindingsNumber))
      process.add(kFindings, label("rule", words.back()) + label("action", words[1]), value);
    if (name == layout::kShortagesNumber) process.add(kShortages, "", value);
  }
  return process;
}

std::string metrics_text() {
  std::vector<Process> processes;
  size_t running = 0;
  for (const TableFile& table : list_tables()) {
    if (!table.alive) continue;
    try {
      processes.push_back(read_process(table));
      ++running;
    } catch (const TableError&) {
      running += table_is_alive(table.name);
    }
  }
  std::ranges::stable_sort(processes, std::greater(), &Process::bytes);
  processes.resize(std::min(processes.size(), kMostProcesses));

  std::string text;
  for (size_t metric = 0; metric < kMetricCount; ++metric) {
    const auto& [name, type, help] = kFamilies[metric];
    append(text, "# HELP ", name, ' ', help, "\n# TYPE ", name, ' ', type, '\n');
    for (const Process& process : processes) {
      for (const auto& [more, value] : process.series[metric])
        append(text, name, '{', process.labels.substr(1), more, "} ", value, '\n');
    }
    if (metric >= kProcesses)
      append(text, name, ' ', metric == kProcesses ? running : running - processes.size(), '\n');
  }
  return text;
}

}  // namespace

int metrics(const std::string& output) {
  namespace fs = std::filesystem;
  const std::string text = metrics_text();
  const auto produce = [&](const TextSink& sink) { sink(text); };
  std::error_code error;
  if (output.empty() || output == "-" || fs::is_other(output, error)) {
    write_to(output, produce);
    return kExitClean;
  }
  // The collector reads only *.prom, and so never sees half a file. The folder may be shared, so the name is
  // new.
  errno = 0;
  std::string draft = output + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  const mode_t mask = umask(0);
  const bool written = descriptor >= 0 && fchmod(descriptor, 0666 & ~mask) == 0 &&
                       write(descriptor, text.data(), text.size()) == std::ssize(text) &&
                       close(descriptor) == 0 && std::rename(draft.c_str(), output.c_str()) == 0;
  if (written) return kExitClean;
  const std::string problem = std::strerror(errno != 0 ? errno : ENOSPC);
  if (descriptor >= 0) unlink(draft.c_str());
  throw Error(concat("cannot write ", output, ": ", problem));
}

}  // namespace memguard::command
