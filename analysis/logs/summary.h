// What a set of logs comes to: their processes, and their findings grouped by site.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/logs/parser.h"
#include "analysis/logs/spool.h"

namespace memguard::logs {

// Which findings to keep. An empty list keeps all.
struct Filter {
  std::vector<std::string> rules;
  std::vector<std::string> actions;
  std::vector<std::pair<uint64_t, uint64_t>> ranks;  // first and last
  std::optional<uint64_t> address;
  std::string started_by;  // a `memguard run`, whose processes may share their log with another's
};

struct Process {
  std::string run;
  std::string host;
  uint64_t pid = 0;
  std::optional<uint64_t> rank;
  std::string program;
  std::string mode;
  std::string version;
  std::string level;
  uint64_t first_time = 0;
  std::optional<Totals> totals;  // present after a clean exit, or the signal below
  std::string signal;
  uint64_t exit_status = 0;
  bool is_own = true;                        // no other run than the filter's has started it
  uint64_t peak = 0;                         // on the device where it was highest
  std::optional<Spool::Entry> usage_record;  // the last that tells of its peaks

  bool exited() const { return totals && signal.empty(); }
};

// Indices into Summary::processes, ascending.
using ProcessSet = std::vector<size_t>;

// Appends what tells a stack from others, whichever process or host wrote it.
void append_stack_key(const Stack& stack, std::string& key);
// Equal for the findings of one site. Without `calls`, for all that have the label's rule, action and call.
std::string site_key(const Label& label, const Calls& calls = {});

// The findings with one rule, action, call and stack, from every process.
struct Site {
  std::string rule;
  std::string action;
  std::string call;
  bool lost_context = false;
  uint64_t count = 0;
  uint64_t first_time = UINT64_MAX;
  uint64_t last_time = 0;
  ProcessSet processes;
  // The earliest finding, and whose it is. Absent if the logs lack each process's first record.
  std::optional<Spool::Entry> first_record;
  size_t detail_process = 0;
  uint64_t detail_time = 0;
};

struct Holding {
  Held held;  // count and bytes are summed over the processes
  ProcessSet processes;
};

// The failed allocations of one site of one process.
struct Failures {
  size_t process = 0;
  uint64_t count = 0;
  uint64_t time = 0;  // of the last that has a record
  Spool::Entry record;
};

struct Warning {
  std::string message;
  ProcessSet processes;
};

// A range that held Filter::address.
struct Sighting {
  Range range;
  size_t process = 0;
};

struct Summary {
  std::vector<Process> processes;  // by rank, host and pid
  std::vector<Site> sites;         // the worst first
  std::vector<Holding> holdings;   // the largest first
  std::vector<Warning> warnings;
  std::vector<std::string> unchecked;  // what processes could not check, each once
  std::vector<Failures> shortages;     // the latest first
  std::optional<uint64_t> address;
  std::vector<Sighting> sightings;  // by process, the oldest range first
  Totals totals;
  uint64_t filtered_out = 0;      // findings
  size_t repeated_processes = 0;  // whose log was given more than once, and counted once
  Spool records;

  // Of the site's earliest finding. It is read again at each call.
  std::optional<Detail> detail(const Site& site) const;
  // Only that part of it, which is empty if the logs lack the finding.
  Calls calls(const Site& site) const;
  Shortage shortage(const Failures& failures) const;
  Usage usage(const Process& process) const;
  // Those with a peak, the highest first.
  std::vector<size_t> by_peak() const;
  uint64_t count(std::string_view action = {}) const;
  size_t unfinished() const;
  // Ascending, each once.
  std::vector<uint64_t> ranks(const ProcessSet& set) const;
};

// Folds records into a Summary. Its memory follows the processes and their sites, not the records.
class Summarizer {
 public:
  explicit Summarizer(Filter filter = {});
  ~Summarizer();

  void add(const RecordParser& record);
  // The next records are the rest of a file. A process whose first record they lack is then an earlier run's.
  void reads_midway(bool midway);
  // How many records so far were of the filter's run.
  uint64_t own_records() const;
  Summary finish() &&;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace memguard::logs
