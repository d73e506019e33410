#include "analysis/core/options/options.h"

#include <algorithm>
#include <climits>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

constexpr std::string_view kPrefix = "MEMGUARD_";

void complain(const OptionInfo& option, std::string_view typed, std::string_view problem,
              Complaints& complaints) {
  complaints.push_back(concat(option.variable, ": '", typed, "' ", problem));
}

// The index of `typed` among `choices`.
std::optional<size_t> choose(const OptionInfo& option, std::string_view typed, std::string_view what,
                             const std::vector<std::string_view>& choices, Complaints& complaints) {
  const auto found = std::find(choices.begin(), choices.end(), folded(typed));
  if (found != choices.end()) return found - choices.begin();
  complain(option, typed, concat("is not ", what, "; did you mean '", nearest_spelling(typed, choices), "'?"),
           complaints);
  return std::nullopt;
}

template <class Choice>
void parse_choice(const OptionInfo& option, std::string_view value, Choice& field, Complaints& complaints) {
  if (const auto index = choose(option, value, "a valid value", split(option.values, '|'), complaints))
    field = static_cast<Choice>(*index);
}

template <unsigned kMost>
void parse_up_to(const OptionInfo& option, std::string_view value, unsigned& field, Complaints& complaints) {
  const uint64_t number = parse_number(folded(value)).value_or(UINT64_MAX);
  if (number > kMost)
    return complain(option, value, concat("is not a whole number from 0 to ", kMost, '.'), complaints);
  field = number;
}

void parse_rule(const OptionInfo& option, std::string_view item, RuleActions& rules, Complaints& complaints) {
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
      rules[slot] = action;
    } else if (all) {
      rules[slot] = row.default_action;
    } else {
      complain(option, item, "asks for a repair that cannot be exact; did you mean 'refuse' or 'report'?",
               complaints);
    }
  }
}

void parse_rules(const OptionInfo& option, std::string_view value, RuleActions& rules,
                 Complaints& complaints) {
  for (const std::string_view item : split(value, ',')) {
    if (!trimmed(item).empty()) parse_rule(option, trimmed(item), rules, complaints);
  }
}

void parse_log(const OptionInfo& option, std::string_view value, std::optional<std::string>& log,
               Complaints& complaints) {
  for (size_t at = 0; (at = value.find('%', at)) != std::string_view::npos; at += 2) {
    if (value.substr(at + 1, 1).find_first_of("phrPHR%") != 0) {
      return complain(option, value, "has an unknown placeholder; use %p, %h, %r or %%.", complaints);
    }
  }
  log = folded(value) == "none" ? std::string() : std::string(value);
}

void parse_text(const OptionInfo&, std::string_view value, std::string& field, Complaints&) { field = value; }

#define MEMGUARD_OPTION(Type, field, parser, ...)                                                \
  OptionInfo{__VA_ARGS__, [](const OptionInfo& option, std::string_view value, Options& options, \
                             Complaints& complaints) { parser(option, value, options.field, complaints); }},
constexpr std::array kOptions = {
#include "analysis/core/options/options.inc"
};
#undef MEMGUARD_OPTION

std::string_view choice_of(std::string_view flag, size_t number) {
  return split(std::ranges::find(kOptions, flag, &OptionInfo::flag)->values, '|')[number];
}

}  // namespace

Options::Options() {
  Complaints none;
  for (const OptionInfo& option : kOptions) option.parse(option, option.default_value, *this, none);
  log.reset();  // a log that nobody asked for is made only when it is needed
}

std::string_view name(Mode mode) { return choice_of("mode", static_cast<size_t>(mode)); }
std::string_view name(Level level) { return choice_of("level", static_cast<size_t>(level)); }

Action Options::mode_action(Rule rule) const {
  // Only `deep` learns of the CPU's access in time to hold it back.
  const Action usual =
      rule == Rule::host_race && level == Level::deep ? Action::fix : info(rule).default_action;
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
      complaints.push_back(
          concat(variable, " is not an option; did you mean ", nearest_spelling(variable, variables), '?'));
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
      const uint64_t rank = parse_number(trimmed(*entry + variable.size())).value_or(UINT64_MAX);
      if (rank <= INT_MAX) return static_cast<int>(rank);
    }
  }
  return std::nullopt;
}

}  // namespace memguard
