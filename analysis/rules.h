// The table of rules. Options, help, `memguard explain` and the reference page derive from it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace memguard {

enum class Rule : uint8_t {
  sparse_span,
  split_registration,
  wrong_direction,
  swapped_arguments,
  wrong_memory,
  overlap,
  batch_unsupported,
  peer_unreachable,
  host_access,
  pitch_ignored,
  out_of_bounds,
  unmapped,
  no_access,
  use_after_free,
  ipc_orphan,
  bad_pitch,
  bad_free,
  bad_mapping,
  driver_error,
};
inline constexpr size_t kRuleCount = static_cast<size_t>(Rule::driver_error) + 1;

// What the policy asks for.
enum class Action : uint8_t { ignore, report, fix, refuse, abort };
inline constexpr std::array<std::string_view, 5> kActionNames = {"ignore", "report", "fix", "refuse",
                                                                 "abort"};

// What became of the call: the log's "action".
enum class Outcome : uint8_t { fixed, refused, reported };
inline constexpr std::array<std::string_view, 3> kOutcomeNames = {"fixed", "refused", "reported"};

// What the fault does to a program that runs without memguard; worse is greater.
enum class Severity : uint8_t { call_fails, wrong_data, corrupts_or_crashes };

struct RuleInfo {
  Rule rule;
  std::string_view name;
  Action default_action;
  bool can_fix;
  Severity severity;
  std::string_view meaning;  // one line
  std::string_view cause;    // why it happens, and what memguard does
  std::string_view example;  // a few lines of code
  std::string_view advice;   // what to change in the program
};

const std::array<RuleInfo, kRuleCount>& all_rules();
std::vector<std::string_view> rule_names();
// Ignores letter case and white space.
std::optional<Rule> rule_named(std::string_view name);

inline const RuleInfo& info(Rule rule) { return all_rules()[static_cast<size_t>(rule)]; }
inline std::string_view name(Rule rule) { return info(rule).name; }
inline std::string_view name(Action action) { return kActionNames[static_cast<size_t>(action)]; }
inline std::string_view name(Outcome outcome) { return kOutcomeNames[static_cast<size_t>(outcome)]; }

}  // namespace memguard
