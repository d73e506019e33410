// The table of rules, whose rows are in checks/rules.cpp. What runs, the options, help, `memguard explain`
// and the reference page derive from it.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "analysis/core/generic/enum_set.h"

namespace memguard {

// In the order in which they are checked.
enum class Rule : uint8_t {
  batch_unsupported,
  bad_pitch,
  out_of_bounds,
  unmapped,
  use_after_free,
  block_overrun,
  block_freed,
  wrong_direction,
  swapped_arguments,
  wrong_memory,
  split_registration,
  stale_registration,
  pitch_ignored,
  overlap,
  ipc_orphan,
  peer_unreachable,
  no_access,
  sparse_span,
  host_access,
  bad_free,
  bad_mapping,
  stale_argument,
  stream_race,
  ended_in_use,
  host_race,
  not_captured,
  kernel_overrun,
  uninitialised_read,
  driver_error,
};
inline constexpr size_t kRuleCount = static_cast<size_t>(Rule::driver_error) + 1;
constexpr size_t index_of(Rule rule) { return static_cast<size_t>(rule); }
using RuleSet = std::bitset<kRuleCount>;

// What the policy asks for; stricter is greater.
enum class Action : uint8_t { ignore, report, fix, refuse, abort };
inline constexpr std::array<std::string_view, 5> kActionNames = {"ignore", "report", "fix", "refuse",
                                                                 "abort"};

// What became of the call: the log's "action".
enum class Outcome : uint8_t { fixed, refused, reported };
inline constexpr std::array<std::string_view, 3> kOutcomeNames = {"fixed", "refused", "reported"};

// What the fault does to a program that runs without memguard; worse is greater.
enum class Severity : uint8_t { call_fails, wrong_data, corrupts_or_crashes };

// When a check runs.
enum class Phase : uint8_t {
  bytes,      // before the call: are they there? The driver and the host confirm the verdict
  before,     // before the call, for each use whose bytes are there
  rejection,  // once the driver has rejected the call; before it, where a rejection cannot be counted on
  after,      // when nothing can be changed any more, and no other check has explained what happened
};

enum class Side : uint8_t;
enum class Work : uint8_t;
struct Subject;
struct Verdict;

struct Check {
  Phase phase = Phase::bytes;
  EnumSet<Work> applies_to;
  // Rules that share one function are told apart by its verdict. It runs once, for the first of them.
  std::optional<Verdict> (*run)(const Subject&, Side) = nullptr;

  bool operator==(const Check&) const = default;
};

struct RuleInfo {
  Rule rule;
  std::string_view name;
  Action default_action;
  bool can_fix;
  Severity severity;
  std::array<Check, 5> checks;
  std::string_view meaning;  // one line
  std::string_view cause;    // why it happens, and what memguard does
  std::string_view example;  // a few lines of code
  std::string_view advice;   // what to change in the program
};

const std::array<RuleInfo, kRuleCount>& all_rules();
// What runs in a phase, in order.
std::span<const Check> checks_of(Phase phase);
std::vector<std::string_view> rule_names();
// Ignores letter case and white space.
std::optional<Rule> rule_named(std::string_view name);

inline const RuleInfo& info(Rule rule) { return all_rules()[index_of(rule)]; }
inline std::string_view name(Rule rule) { return info(rule).name; }
inline std::string_view name(Action action) { return kActionNames[static_cast<size_t>(action)]; }
inline std::string_view name(Outcome outcome) { return kOutcomeNames[static_cast<size_t>(outcome)]; }

}  // namespace memguard
