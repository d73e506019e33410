#include "analysis/logs/summary.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>

#include "analysis/core/rules.h"
#include "analysis/core/text/text.h"
#include "analysis/logs/lines.h"

namespace memguard::logs {
namespace {

constexpr size_t kNoSite = SIZE_MAX;
constexpr size_t kMostWarnings = 1000;

// The findings from one site of one process.
struct Tally {
  size_t site = kNoSite;  // known once the record with the stack has been read
  size_t label = 0;       // the site that has the same rule, action and call, and no stack
  uint64_t records = 0;   // in this copy of the process's log
  uint64_t count = 0;
  uint64_t first_time = UINT64_MAX;
  uint64_t last_time = 0;
  bool touches_address = false;
};

struct Reading {
  Process process;
  bool announced = false;
  bool repeated = false;
  std::unordered_map<uint64_t, Tally> tallies;
};

// Values in the order of their arrival, found by a key.
template <typename Value>
struct Keyed {
  std::unordered_map<std::string, size_t> indices;
  std::vector<Value> values;

  template <typename Make>
  size_t find_or_add(const std::string& key, Make make) {
    const auto [entry, added] = indices.try_emplace(key, values.size());
    if (added) values.push_back(make());
    return entry->second;
  }
};

bool allows(const std::vector<std::string>& wanted, const std::string& value) {
  return wanted.empty() || std::ranges::find(wanted, value) != wanted.end();
}

// Nothing works once the context is lost. A refused call did not happen, and a reported one did its damage; a
// fixed one did no harm.
auto badness(const Site& site) {
  const std::optional<Rule> rule = rule_named(site.rule);
  return std::tuple(site.lost_context, site.action != "fixed",
                    rule ? info(*rule).severity : Severity::wrong_data, site.action == "reported", site.count,
                    UINT64_MAX - site.first_time);
}

// Without launches to follow, a log has only the error. CUDA and HIP number these alike.
bool loses_context(const Label& label, const Calls& calls) {
  constexpr std::array kGpuFaults = {700, 702, 710, 714, 715, 716, 717, 718, 719};
  return rule_named(label.rule) == Rule::driver_error &&
         (calls.fault || std::ranges::count(kGpuFaults, calls.result.value_or(0)) != 0);
}

uint64_t highest_peak(const RecordParser& record) {
  uint64_t most = 0;
  for (const Peak& peak : record.read<Usage>().peaks) most = std::max(most, peak.bytes);
  return most;
}

template <class Part>
Part read_again(const Spool& records, Spool::Entry entry) {
  const std::string padded = records.read(entry).append(kLinePadding, ' ');
  RecordParser parser;
  parser.parse({padded.data(), entry.size});
  return parser.read<Part>();
}

}  // namespace

void append_stack_key(const Stack& stack, std::string& key) {
  for (const Frame& frame : frames_of_site(stack)) {
    // One build may lie at another path on each host, so the path matters only without a build id.
    const std::string& name = is_python(frame)         ? frame.file
                              : frame.build_id.empty() ? frame.module
                                                       : frame.build_id;
    append(key, name, '\0', is_python(frame) ? frame.line : frame.offset, '\0');
  }
}

std::string site_key(const Label& label, const Calls& calls) {
  std::string stacks;
  // Which call notices a fault is a matter of chance, so its launches decide alone.
  for (const Work& launch : calls.fitting())
    append_stack_key(launch.stack, stacks.append(launch.kernel).append("|"));
  const std::string_view call = stacks.empty() ? label.call : "";
  if (stacks.empty()) append_stack_key(calls.stack, stacks);
  // One line may race with several others, and launch a kernel with several faulty lines.
  if (calls.race) append_stack_key(calls.race->earlier.stack, stacks += '|');
  if (calls.source) append(stacks, '|', calls.source->file, ':', calls.source->line);
  std::string key = concat(label.rule, '\0', label.action, '\0', call, '\0');
  // 64 bits stand for the stacks. Among a million sites, two collide in one job in 30 million.
  return stacks.empty() ? key : concat(key, std::hash<std::string>()(stacks));
}

std::optional<Detail> Summary::detail(const Site& site) const {
  if (!site.first_record) return std::nullopt;
  return read_again<Detail>(records, *site.first_record);
}

Calls Summary::calls(const Site& site) const {
  return site.first_record ? read_again<Calls>(records, *site.first_record) : Calls{};
}

Shortage Summary::shortage(const Failures& failures) const {
  return read_again<Shortage>(records, failures.record);
}

Usage Summary::usage(const Process& process) const {
  return process.usage_record ? read_again<Usage>(records, *process.usage_record) : Usage{};
}

std::vector<size_t> Summary::by_peak() const {
  std::vector<size_t> order;
  for (size_t i = 0; i < processes.size(); ++i) {
    if (processes[i].peak != 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return processes[index].peak; });
  return order;
}

uint64_t Summary::count(std::string_view action) const {
  uint64_t total = 0;
  for (const Site& site : sites) {
    if (action.empty() || site.action == action) total = capped_sum(total, site.count);
  }
  return total;
}

size_t Summary::unfinished() const {
  return std::ranges::count_if(processes, [](const Process& process) { return !process.exited(); });
}

std::vector<uint64_t> Summary::ranks(const ProcessSet& set) const {
  std::vector<uint64_t> found;
  for (const size_t index : set) {
    const std::optional<uint64_t>& rank = processes[index].rank;
    if (rank && (found.empty() || found.back() != *rank)) found.push_back(*rank);
  }
  return found;
}

class Summarizer::State {
 public:
  explicit State(Filter filter) : filter_(std::move(filter)) {}

  void add(const RecordParser& record) {
    const std::string_view type = record.header().type;
    if (type == "process") add_process(record);
    if (!filter_.started_by.empty())
      own_records += readings_.values[process_of(record.header())].process.is_own;
    if (type == "finding" || type == "repeats") return add_finding(record);
    if (type == "summary") return add_summary(record);
    if (type == "memory") return add_shortage(record);
    if (type == "warning") return add_warning(record);
  }

  Summary finish() {
    Summary summary{.address = filter_.address, .records = std::move(records_)};
    const std::vector<size_t> order = process_order();
    std::vector<size_t> position(order.size());
    for (const size_t index : order) {
      Reading& reading = readings_.values[index];
      position[index] = summary.processes.size();
      count_tallies(reading, position[index], summary);
      if (!wanted(reading.process)) continue;
      if (reading.process.totals) summary.totals.add(*reading.process.totals);
      summary.repeated_processes += reading.repeated;
      summary.processes.push_back(std::move(reading.process));
    }
    const auto renumber = [&](ProcessSet& set) {
      for (size_t& index : set) index = position[index];
      std::ranges::sort(set);
      set.erase(std::unique(set.begin(), set.end()), set.end());
    };

    std::erase_if(sites_.values, [](const Site& site) { return site.count == 0; });
    std::vector<std::pair<decltype(badness(Site())), Site*>> ranked;
    ranked.reserve(sites_.values.size());
    for (Site& site : sites_.values) ranked.emplace_back(badness(site), &site);
    std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
    summary.sites.reserve(ranked.size());
    for (const auto& [rank, site] : ranked) {
      site->detail_process = position[site->detail_process];
      summary.sites.push_back(std::move(*site));
    }
    summary.holdings = std::move(holdings_.values);
    for (Holding& holding : summary.holdings) renumber(holding.processes);
    std::ranges::stable_sort(summary.holdings, std::greater(),
                             [](const Holding& one) { return one.held.bytes; });
    for (const auto& [key, failures] : shortages_) {
      if (failures.record.size != 0)
        summary.shortages.push_back({position[key.first], failures.count, failures.time, failures.record});
    }
    std::ranges::stable_sort(summary.shortages, std::greater(), &Failures::time);
    summary.warnings = std::move(warnings_.values);
    for (Warning& warning : summary.warnings) renumber(warning.processes);
    for (const size_t index : order) {
      for (auto& [serial, range] : sightings_[index])
        summary.sightings.push_back({std::move(range), position[index]});
    }
    summary.unchecked.assign(unchecked_.begin(), unchecked_.end());
    return summary;
  }

  bool is_midway = false;
  uint64_t own_records = 0;

 private:
  bool wanted(const Process& process) const {
    if (!filter_.started_by.empty()) return process.is_own;
    return filter_.ranks.empty() || std::ranges::any_of(filter_.ranks, [&](const auto& span) {
             return process.rank && span.first <= *process.rank && *process.rank <= span.second;
           });
  }

  size_t process_of(const Header& header) {
    key_ = header.process.run;
    if (header.process.run.empty())
      key_.append(header.process.host).append(" ").append(std::to_string(header.process.pid));
    return readings_.find_or_add(key_, [&] {
      return Reading{{.run = std::string(header.process.run),
                      .host = std::string(header.process.host),
                      .pid = header.process.pid,
                      .rank = header.process.rank,
                      .first_time = header.time,
                      .is_own = !is_midway}};
    });
  }

  void add_process(const RecordParser& record) {
    Reading& reading = readings_.values[process_of(record.header())];
    // The same log again, say a file beside its gzipped copy: count afresh, and keep the larger count.
    if (std::exchange(reading.announced, true) && !record.header().process.run.empty()) {
      reading.repeated = true;
      for (auto& entry : reading.tallies) entry.second.records = 0;
    }
    const auto start = record.read<ProcessStart>();
    reading.process.program = start.program;
    reading.process.mode = start.mode;
    reading.process.version = start.version;
    reading.process.level = start.level;
    // A launcher may pass on the log's name alone.
    reading.process.is_own =
        start.started_by.empty() || start.started_by.find(filter_.started_by) != std::string_view::npos;
  }

  size_t site_of(const Label& label, const Calls& calls = {}) {
    return sites_.find_or_add(site_key(label, calls), [&] {
      return Site{std::string(label.rule), std::string(label.action), std::string(label.call),
                  loses_context(label, calls)};
    });
  }

  void add_finding(const RecordParser& record) {
    const Header& header = record.header();
    const size_t process = process_of(header);
    // A record without a site number can only be told from others by its own stack.
    const uint64_t number =
        header.label.site ? *header.label.site : UINT64_MAX - site_of(header.label, record.read<Calls>());
    const auto [entry, added] = readings_.values[process].tallies.try_emplace(number);
    Tally& tally = entry->second;
    if (added) tally.label = site_of(header.label);
    tally.records += header.type == "finding";
    tally.count = std::max({tally.count, tally.records, header.type == "repeats" ? header.label.count : 0});
    tally.first_time = std::min(tally.first_time, header.time);
    tally.last_time = std::max(tally.last_time, header.time);
    if (tally.site == kNoSite && record.has_detail()) add_detail(record, process, tally);
  }

  void add_detail(const RecordParser& record, size_t process, Tally& tally) {
    tally.site = site_of(record.header().label, record.read<Calls>());
    if (!wanted(readings_.values[process].process)) return;
    if (filter_.address) {
      tally.touches_address = note_address(record.read<Detail>(), process);
      if (!tally.touches_address) return;
    }
    Site& site = sites_.values[tally.site];
    if (site.first_record && site.detail_time <= record.header().time) return;
    site.first_record = records_.add(record.json());
    site.call = record.header().label.call;
    site.detail_process = process;
    site.detail_time = record.header().time;
  }

  // Keeps the ranges that hold the address, and says whether the finding concerns it.
  bool note_address(const Detail& detail, size_t process) {
    const uint64_t address = *filter_.address;
    bool touches = detail.address == address;
    for (const Range& range : detail.ranges) {
      if (!range.contains(address) || range.owner_pid) continue;
      touches = true;
      Range& known = sightings_[process].try_emplace(range.serial, range).first->second;
      if (known.live()) known = range;
    }
    if (const auto& race = detail.race) {
      for (const Work* side : {&race->earlier, &race->later})
        touches |= side->address && address >= *side->address && address - *side->address < side->size;
    }
    if (const auto& transfer = detail.transfer) {
      touches |= names_byte(transfer->shape, transfer->destination, address);
      touches |= transfer->source && names_byte(transfer->shape, *transfer->source, address);
    }
    return touches;
  }

  void add_summary(const RecordParser& record) {
    const size_t index = process_of(record.header());
    Process& process = readings_.values[index].process;
    if (process.totals) return;
    auto end = record.read<ProcessEnd>();
    process.totals = end.totals;
    process.signal = end.signal;
    process.exit_status = end.exit_status;
    if (!wanted(process)) return;
    if (unchecked_.size() < kMostWarnings) unchecked_.insert(end.notes.begin(), end.notes.end());
    if (const uint64_t peak = filter_.address ? 0 : highest_peak(record)) {
      // The short summary of a signal handler has less to tell than a failed allocation's record.
      if (process.signal.empty() || !process.usage_record) process.usage_record = records_.add(record.json());
      process.peak = peak;
    }
    for (Held& held : end.held) {
      if (filter_.address && !note_held_address(held, index)) continue;
      key_ = held.kind + (held.reset ? " reset" : "");
      append_stack_key(held.made, key_);
      Holding& holding = holdings_.values[holdings_.find_or_add(key_, [&] {
        return Holding{
            {.kind = held.kind, .address = held.address, .made = std::move(held.made), .reset = held.reset}};
      })];
      holding.held.add(held);
      holding.processes.push_back(index);
    }
  }

  // A group gives the address of one member, and that member's size only if it is the sole one.
  bool note_held_address(const Held& held, size_t process) {
    const Range range{.kind = held.kind,
                      .address = held.address,
                      .size = held.count == 1 ? held.bytes : 1,
                      .state = "live",
                      .made = held.made};
    if (held.reset || !range.contains(*filter_.address)) return false;
    auto& known = sightings_[process];
    const bool seen = std::ranges::any_of(known, [&](const auto& entry) {
      return entry.second.live() && entry.second.kind == range.kind && entry.second.address == range.address;
    });
    if (!seen && held.count == 1) known.try_emplace(UINT64_MAX - known.size(), range);
    return true;
  }

  void add_shortage(const RecordParser& record) {
    const Header& header = record.header();
    const size_t index = process_of(header);
    Process& process = readings_.values[index].process;
    if (!wanted(process) || filter_.address) return;
    Failures& failures = shortages_[{index, header.label.site.value_or(0)}];
    failures.count = std::max({failures.count, header.label.count, uint64_t{1}});
    if (!record.has_detail() || header.time < failures.time) return;
    failures.time = header.time;
    failures.record = records_.add(record.json());
    if (process.totals) return;
    process.peak = highest_peak(record);
    process.usage_record = failures.record;
  }

  void add_warning(const RecordParser& record) {
    const size_t process = process_of(record.header());
    if (!wanted(readings_.values[process].process)) return;
    key_ = record.read<OwnTrouble>().message;
    if (warnings_.values.size() >= kMostWarnings && !warnings_.indices.contains(key_)) {
      key_ = "further warnings, which are not shown";
    }
    const size_t warning = warnings_.find_or_add(key_, [&] { return Warning{key_}; });
    if (warned_.emplace(warning, process).second) warnings_.values[warning].processes.push_back(process);
  }

  std::vector<size_t> process_order() const {
    std::vector<size_t> order(readings_.values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) {
      const Process& process = readings_.values[index].process;
      return std::tie(process.rank, process.host, process.pid, process.run);
    });
    return order;
  }

  void count_tallies(const Reading& reading, size_t position, Summary& summary) {
    for (const auto& [number, tally] : reading.tallies) {
      Site& site = sites_.values[tally.site != kNoSite ? tally.site : tally.label];
      if (!wanted(reading.process) || !allows(filter_.rules, site.rule) ||
          !allows(filter_.actions, site.action) || (filter_.address && !tally.touches_address)) {
        summary.filtered_out = capped_sum(summary.filtered_out, tally.count);
        continue;
      }
      site.count = capped_sum(site.count, tally.count);
      site.first_time = std::min(site.first_time, tally.first_time);
      site.last_time = std::max(site.last_time, tally.last_time);
      if (site.processes.empty() || site.processes.back() != position) site.processes.push_back(position);
    }
  }

  Filter filter_;
  Keyed<Reading> readings_;
  Keyed<Site> sites_;
  Spool records_;
  Keyed<Holding> holdings_;
  Keyed<Warning> warnings_;
  std::set<std::string> unchecked_;
  std::map<std::pair<size_t, uint64_t>, Failures> shortages_;  // by process and site
  std::set<std::pair<size_t, size_t>> warned_;
  std::map<size_t, std::map<uint64_t, Range>> sightings_;  // by process and serial
  std::string key_;                                        // kept, so that a known process allocates nothing
};

Summarizer::Summarizer(Filter filter) : state_(std::make_unique<State>(std::move(filter))) {}
Summarizer::~Summarizer() = default;
void Summarizer::add(const RecordParser& record) { state_->add(record); }
void Summarizer::reads_midway(bool midway) { state_->is_midway = midway; }
uint64_t Summarizer::own_records() const { return state_->own_records; }
Summary Summarizer::finish() && { return state_->finish(); }

}  // namespace memguard::logs
