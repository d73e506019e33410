#include "tools/command/report/phrases.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "analysis/core/rules.h"
#include "analysis/core/stack.h"
#include "analysis/core/text/text.h"

namespace memguard::command {
namespace {

struct KindWords {
  std::string_view kind;
  std::string_view noun;
  std::string_view made;
  std::string_view freed;
};
constexpr KindWords kKindWords[] = {
    {"reservation", "reservation", "reserved", "freed"},
    {"mapping", "mapping", "mapped", "unmapped"},
    {"handle", "physical handle", "created", "released"},
    {"plain", "allocation", "allocated", "freed"},
    {"pitched", "pitched allocation", "allocated", "freed"},
    {"managed", "managed allocation", "allocated", "freed"},
    {"pool", "pool allocation", "allocated", "freed"},
    {"pinned", "pinned host allocation", "allocated", "freed"},
    {"registration", "host registration", "registered", "unregistered"},
    {"import", "IPC import", "opened", "closed"},
    {"external", "external range", "first seen", "ended"},
    {"block", "block", "made", "freed"},
};

KindWords words_for(std::string_view kind) {
  const auto* found = std::ranges::find(kKindWords, kind, &KindWords::kind);
  return found != std::end(kKindWords) ? *found : KindWords{kind, kind, "made", "ended"};
}

// "0-3, 7", or empty if a process has no rank.
std::string rank_list(const logs::Summary& summary, const logs::ProcessSet& set) {
  std::vector<std::pair<uint64_t, uint64_t>> spans;
  for (const size_t index : set) {
    const std::optional<uint64_t>& rank = summary.processes[index].rank;
    if (!rank) return {};
    if (spans.empty() || *rank - spans.back().second > 1) spans.emplace_back(*rank, *rank);
    spans.back().second = *rank;
  }
  constexpr size_t kMostSpans = 12;
  std::string text;
  for (size_t i = 0; i < spans.size(); ++i) {
    if (i == kMostSpans) return concat(text, " ... ", spans.back().second, " (", set.size(), " in all)");
    append(text, i == 0 ? "" : ", ", spans[i].first);
    if (spans[i].second != spans[i].first) append(text, '-', spans[i].second);
  }
  return text;
}

}  // namespace

std::string grouped(uint64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string counted(uint64_t number, std::string_view singular, std::string_view plural) {
  const std::string text = count_text(number, singular, plural);
  return grouped(number) + text.substr(text.find(' '));
}

std::string short_size(uint64_t bytes) {
  constexpr size_t kMostDigits = 4;
  std::string exact = size_text(bytes);
  if (exact.find(' ') <= kMostDigits) return exact;
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string time_text(uint64_t time) {
  return fmt::format("{:%F %T} UTC", fmt::gmtime(static_cast<time_t>(time / 1'000'000)));
}

std::string process_text(const logs::Process& process) {
  const std::string text = concat("pid ", process.pid, process.host.empty() ? "" : " on ", process.host);
  return process.rank ? concat("rank ", *process.rank, " (", text, ')') : text;
}

std::string processes_text(const logs::Summary& summary, const logs::ProcessSet& set) {
  const std::string ranks = rank_list(summary, set);
  if (!ranks.empty()) return (ranks.find_first_of("-,") == std::string::npos ? "rank " : "ranks ") + ranks;
  if (set.size() == 1) return concat("pid ", summary.processes[set[0]].pid);
  return counted(set.size(), "process", "processes");
}

std::string spread_text(const logs::Summary& summary, const logs::Site& site) {
  const std::string who = processes_text(summary, site.processes);
  return concat(who, who.find(',') == std::string::npos ? ", " : "; ",
                site.count == 1 ? "once" : counted(site.count, "time"));
}

std::string headline(const logs::Summary& summary) {
  std::set<std::string_view> hosts;
  for (const logs::Process& process : summary.processes) hosts.insert(process.host);
  std::string where = " in " + counted(summary.processes.size(), "process", "processes");
  if (hosts.size() > 1) where += " on " + counted(hosts.size(), "host");
  const uint64_t wait = summary.totals.waited_us;
  const std::string waited = wait == 0 ? "" : concat("; waited ", duration_text(wait), " for queued work");
  if (summary.sites.empty()) {
    const bool is_whole =
        !summary.processes.empty() && summary.unfinished() == 0 && summary.filtered_out == 0;
    return concat("no findings", where, waited, is_whole ? "; checked " + calls_text(summary.totals) : "");
  }
  std::vector<std::string> parts;
  for (const Outcome outcome : {Outcome::refused, Outcome::reported, Outcome::fixed}) {
    if (const uint64_t count = summary.count(name(outcome)))
      parts.push_back(concat(grouped(count), ' ', name(outcome)));
  }
  return concat(counted(summary.count(), "finding"), " at ", counted(summary.sites.size(), "site"), where,
                parts.empty() ? "" : ": ", joined(parts, ", "), waited);
}

std::vector<std::string> unchecked_lines(const logs::Summary& summary) {
  std::vector<std::string> lines;
  if (const uint64_t pairs = summary.totals.not_judged) {
    lines.push_back(
        concat(counted(pairs, "pair of lines was", "pairs of lines were"),
               " not judged for races: the earlier kernel may have been waiting for the later call, so "
               "memguard did not wait for it."));
  }
  if (!summary.sites.empty()) return lines;
  for (const std::string& note : summary.unchecked) lines.push_back(concat("Note: ", note, '.'));
  const auto has_launched_at_standard = [](const logs::Process& process) {
    return process.level == "standard" && (!process.totals || process.totals->launches != 0);
  };
  if (std::ranges::count(summary.processes, "copies", &logs::Process::level) != 0) {
    lines.emplace_back("At --level copies, launches and the order of streams are not checked.");
  } else if (std::ranges::any_of(summary.processes, has_launched_at_standard)) {
    lines.emplace_back("Kernels' own reads and writes are checked only with --level deep.");
  }
  return lines;
}

// Older logs do not count launches.
std::string calls_text(const logs::Totals& totals) {
  return concat(totals.launches == 0 ? "" : counted(totals.launches, "launch", "launches") + ", ",
                counted(totals.copies, "copy", "copies"), ", ", counted(totals.fills, "fill"), ", ",
                counted(totals.allocations, "allocation"), " and ", counted(totals.frees, "free"));
}

std::string fate_text(const logs::Process& process) {
  if (!process.totals) return "killed, crashed or still running";
  if (!process.signal.empty()) return "ended by " + process.signal;
  return process.exit_status == 0 ? "" : concat("exited with status ", process.exit_status);
}

std::string holding_text(const logs::Held& held) {
  return concat(kind_text(held.kind, held.count), held.pool ? " of a pool, which grew here" : "",
                held.reset ? ", never freed before a reset" : "");
}

std::string held_text(const logs::Summary& summary) {
  const bool others = std::ranges::any_of(summary.holdings, [](const logs::Holding& holding) {
    return holding.held.kind == "reservation" || holding.held.kind == "handle";
  });
  return concat(short_size(summary.totals.held_bytes), " in ", counted(summary.totals.held_count, "range"),
                others ? ", not counting reservations and handles" : "");
}

std::string holder_text(const Holder& holder) {
  return holder.kind == "cached" ? "cached by a pool" : kind_text(holder.kind, holder.count);
}

std::string device_text(std::optional<uint64_t> device) {
  return device ? concat("device ", *device) : "host";
}

std::string shortage_text(const Shortage& shortage, uint64_t count) {
  std::string text = concat(shortage.call, " of ", short_size(shortage.requested), " failed on ",
                            shortage.device ? "" : "the ", device_text(shortage.device));
  if (count > 1) append(text, ", ", counted(count, "time"));
  if (shortage.free && shortage.total)
    append(text, "; ", short_size(*shortage.free), " of ", short_size(*shortage.total), " were free");
  return text;
}

std::string_view frame_remark(const Frame& frame) {
  if (frame.resolution == Resolution::kChanged) return "binary has changed";
  return frame.inlined ? "inlined" : "";
}

Stack python_part(const Stack& stack) { return {stack.begin(), std::ranges::find_if_not(stack, is_python)}; }

Stack native_part(const Stack& stack, bool full) {
  const std::span<const Frame> frames = full ? by_language(stack).native : telling_native_frames(stack);
  return {frames.begin(), frames.end()};
}

Stack without_startup(Stack stack) {
  while (stack.size() > 1 &&
         (stack.back().function == "_start" || file_name(stack.back().module).starts_with("libc.so"))) {
    stack.pop_back();
  }
  return stack;
}

std::string_view made_verb(std::string_view kind) { return words_for(kind).made; }

std::string_view ended_verb(const logs::Range& range) {
  return range.state == "freed" ? words_for(range.kind).freed : range.state;
}

std::string kind_text(std::string_view kind, uint64_t count) { return counted(count, words_for(kind).noun); }

std::vector<RangeGroup> history(const std::vector<logs::Range>& ranges) {
  std::vector<RangeGroup> groups;
  std::map<std::string, size_t> indices;
  std::set<std::tuple<uint64_t, uint64_t, std::string_view>> seen;  // a range may be listed for both ends
  for (const logs::Range& range : ranges) {
    if (!seen.emplace(range.serial, range.address, range.kind).second) continue;
    std::string key = concat(range.kind, ' ', range.state, ' ', range.access, ' ', range.side, ' ',
                             range.device.value_or(UINT64_MAX), ' ', range.owner_pid.value_or(0), ' ');
    // Blocks of one reservation belong together, while separate allocations each tell their own story.
    if (range.kind != "mapping") append(key, range.serial, ' ', range.address, ' ');
    logs::append_stack_key(range.made, key);
    logs::append_stack_key(range.ended, key += '|');
    const auto [entry, added] = indices.try_emplace(key, groups.size());
    if (added) groups.push_back({&range, 0, 0});
    RangeGroup& group = groups[entry->second];
    ++group.count;
    group.bytes = logs::capped_sum(group.bytes, range.size);
  }
  std::ranges::stable_sort(groups, {}, [](const RangeGroup& group) { return group.first->serial; });
  return groups;
}

std::string group_text(const RangeGroup& group) {
  const logs::Range& range = *group.first;
  std::string text =
      group.count == 1 ? std::string(words_for(range.kind).noun) : kind_text(range.kind, group.count);
  append(text, ", ", size_text(group.bytes), group.count == 1 ? " at " : " from ", hex_text(range.address));
  if (range.pitch != 0) append(text, ", pitch ", size_text(range.pitch));
  if (range.device) append(text, ", device ", *range.device);
  if (!range.access.empty()) append(text, ", ", range.access == "none" ? "no access" : range.access);
  if (range.owner_pid) append(text, ", of pid ", *range.owner_pid);
  return text;
}

std::string sighting_text(const logs::Range& range, uint64_t address) {
  return concat(address == range.address ? "at the start of" : size_text(address - range.address) + " into",
                " the ", range.live() ? "live" : ended_verb(range), ' ', group_text({&range, 1, range.size}));
}

}  // namespace memguard::command
