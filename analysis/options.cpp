#include "analysis/options.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "analysis/text.h"

namespace memguard {
namespace {

constexpr std::string_view kPrefix = "MEMGUARD_";
constexpr std::string_view kModes = "fix|report|strict|off";

void complain(const OptionInfo& option, std::string_view typed, std::string_view problem,
              Complaints& complaints) {
  complaints.push_back(std::string(option.variable).append(": '").append(typed).append("' ").append(problem));
}

// The index of `typed` among `choices`.
std::optional<size_t> choose(const OptionInfo& option, std::string_view typed, std::string_view what,
                             const std::vector<std::string_view>& choices, Complaints& complaints) {
  const auto found = std::find(choices.begin(), choices.end(), folded(typed));
  if (found != choices.end()) return found - choices.begin();
  const std::string_view nearest = nearest_spelling(typed, choices);
  complain(option, typed,
           std::string("is not ").append(what).append("; did you mean '").append(nearest) + "'?", complaints);
  return std::nullopt;
}

std::optional<unsigned> whole_number(std::string_view text, unsigned most) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number > most) return std::nullopt;
  return number;
}

template <auto kField>
void parse_choice(const OptionInfo& option, std::string_view value, Options& options,
                  Complaints& complaints) {
  if (const auto index = choose(option, value, "a valid value", split(option.values, '|'), complaints)) {
    options.*kField = static_cast<std::remove_reference_t<decltype(options.*kField)>>(*index);
  }
}

template <auto kField, unsigned kMost>
void parse_number(const OptionInfo& option, std::string_view value, Options& options,
                  Complaints& complaints) {
  if (const auto number = whole_number(folded(value), kMost)) {
    options.*kField = *number;
  } else {
    complain(option, value, "is not a whole number from 0 to " + std::to_string(kMost) + ".", complaints);
  }
}

void parse_rule(const OptionInfo& option, std::string_view item, Options& options, Complaints& complaints) {
  const std::vector<std::string_view> parts = split(item, '=');
  std::vector<std::string_view> names = rule_names();
  names.emplace_back("all");
  if (parts.size() != 2) {
    const std::string nearest(nearest_spelling(parts[0], names));
    return complain(option, item, "is not of the form rule=action, such as '" + nearest + "=report'.",
                    complaints);
  }
  const auto rule = choose(option, trimmed(parts[0]), "a rule", names, complaints);
  if (!rule) return;
  const auto index =
      choose(option, trimmed(parts[1]), "an action", {kActionNames.begin(), kActionNames.end()}, complaints);
  if (!index) return;

  const auto action = static_cast<Action>(*index);
  const bool all = *rule == kRuleCount;
  for (const RuleInfo& row : all_rules()) {
    const auto slot = static_cast<size_t>(row.rule);
    if (!all && slot != *rule) continue;
    if (action != Action::fix || row.can_fix) {
      options.rules[slot] = action;
    } else if (all) {
      options.rules[slot] = row.default_action;
    } else {
      complain(option, item, "asks for a repair that cannot be exact; did you mean 'refuse' or 'report'?",
               complaints);
    }
  }
}

void parse_rules(const OptionInfo& option, std::string_view value, Options& options, Complaints& complaints) {
  for (const std::string_view item : split(value, ',')) {
    if (!trimmed(item).empty()) parse_rule(option, trimmed(item), options, complaints);
  }
}

void parse_log(const OptionInfo& option, std::string_view value, Options& options, Complaints& complaints) {
  for (size_t at = 0; (at = value.find('%', at)) != std::string_view::npos; at += 2) {
    if (value.substr(at + 1, 1).find_first_of("phrPHR%") != 0) {
      return complain(option, value, "has an unknown placeholder; use %p, %h, %r or %%.", complaints);
    }
  }
  options.log = folded(value) == "none" ? std::string() : std::string(value);
}

void parse_suppress(const OptionInfo&, std::string_view value, Options& options, Complaints&) {
  options.suppress = value;
}

constexpr std::array<OptionInfo, 11> kOptions = {{
    {"MEMGUARD_MODE", "mode", kModes, "fix",
     "`fix` gives each rule its default action. `report` logs, and forwards every call unchanged. `strict` "
     "refuses "
     "what would be fixed. `off` does nothing.",
     parse_choice<&Options::mode>},
    {"MEMGUARD_RULES", "rules", "RULE=ACTION,...", "",
     "Actions for single rules, over the mode: `ignore`, `report`, `fix`, `refuse` or `abort`. The rule "
     "`all` names "
     "every rule, and later items win.",
     parse_rules},
    {"MEMGUARD_LOG", "log", "PATH", kDefaultLogPath,
     "The log's path, with `%p` for the pid, `%h` the host and `%r` the rank, or `none`. If unset, the log "
     "is made at "
     "the first finding; if set, by every process that uses a GPU.",
     parse_log},
    {"MEMGUARD_VERBOSITY", "verbosity", "quiet|findings|summary|trace", "findings",
     "What goes to stderr: nothing; the first finding from each site and a count at exit; also the calls "
     "seen; or "
     "also a line for every call.",
     parse_choice<&Options::verbosity>},
    {"MEMGUARD_EXITCODE", "exitcode", "STATUS", "0",
     "The exit status, up to 255, for a run that had findings and would have exited with 0.",
     parse_number<&Options::exit_code, 255>},
    {"MEMGUARD_SUPPRESS", "suppress", "FILE", "",
     "A file of `rule:pattern` lines, matched against the functions and modules in a finding's stack.",
     parse_suppress},
    {"MEMGUARD_STACK_DEPTH", "stack-depth", "FRAMES", "16",
     "Frames kept for each allocation and free, up to 128.",
     parse_number<&Options::stack_depth, kMaxStackDepth>},
    {"MEMGUARD_PEER", "peer", "auto|stage", "auto",
     "`stage` sends every copy between devices through the host, for machines whose peer path returns "
     "success and "
     "wrong data.",
     parse_choice<&Options::peer>},
    {"MEMGUARD_CUPTI", "cupti", "0|1", "0",
     "`1` adds the CUPTI layer, which explains calls that the CUDA runtime rejects by itself and audits the "
     "wrappers. "
     "It takes the one subscriber slot that profilers need.",
     parse_choice<&Options::cupti>},
    {"MEMGUARD_REPAIR", "repair", "auto|pieces|kernel", "auto",
     "How a sparse copy is sent: as plain copies, by a strided-copy kernel, or by the kernel once plain "
     "copies have "
     "become costly.",
     parse_choice<&Options::repair>},
    {"MEMGUARD_TABLE", "table", "shared|private", "shared",
     "Where the table of ranges lives. `private` uses no shared memory; `memguard inspect` and other "
     "processes' "
     "`ipc-orphan` checks then cannot see it.",
     parse_choice<&Options::table>},
}};

}  // namespace

std::string_view name(Mode mode) { return split(kModes, '|')[static_cast<size_t>(mode)]; }

Action Options::mode_action(Rule rule) const {
  const Action usual = info(rule).default_action;
  if (mode == Mode::off) return Action::ignore;
  if (mode == Mode::report) return Action::report;
  return mode == Mode::strict && usual == Action::fix ? Action::refuse : usual;
}

std::span<const OptionInfo> all_options() { return kOptions; }

Options parse_environment(const char* const* environment, Complaints& complaints) {
  std::vector<std::string_view> variables;
  variables.reserve(kOptions.size());
  for (const OptionInfo& option : kOptions) variables.push_back(option.variable);

  Options options;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const size_t equals = entry.find('=');
    if (!entry.starts_with(kPrefix) || equals == std::string_view::npos) continue;
    const std::string_view variable = entry.substr(0, equals);
    const std::string_view value = trimmed(entry.substr(equals + 1));
    const auto found = std::find(variables.begin(), variables.end(), variable);
    if (found == variables.end()) {
      const std::string_view nearest = nearest_spelling(variable, variables);
      complaints.push_back(std::string(variable).append(" is not an option; did you mean ").append(nearest) +
                           "?");
    } else if (!value.empty()) {
      const OptionInfo& option = kOptions[found - variables.begin()];
      option.parse(option, value, options, complaints);
    }
  }
  return options;
}

std::string expand_log_path(std::string_view pattern, int pid, std::string_view host,
                            std::optional<int> rank) {
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%' || i + 1 == pattern.size()) {
      path += pattern[i];
      continue;
    }
    const std::string letter = folded(pattern.substr(++i, 1));
    if (letter == "p") path += std::to_string(pid);
    if (letter == "h") path += host;
    if (letter == "r") path += std::to_string(rank.value_or(0));
    if (letter == "%") path += '%';
  }
  return path;
}

std::optional<int> launcher_rank(const char* const* environment) {
  // Innermost launcher first: torchrun or mpirun inside a Slurm job inherits the job's own rank.
  for (const std::string_view variable :
       {"RANK=", "OMPI_COMM_WORLD_RANK=", "PMI_RANK=", "PMIX_RANK=", "SLURM_PROCID="}) {
    for (const char* const* entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
      if (!std::string_view(*entry).starts_with(variable)) continue;
      if (const auto rank = whole_number(trimmed(*entry + variable.size()), INT_MAX))
        return static_cast<int>(*rank);
    }
  }
  return std::nullopt;
}

}  // namespace memguard
