// The MEMGUARD_* variables, and the policy that they set.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/core/rules.h"

namespace memguard {

// Each enum is in the order of its option's `values`.
enum class Mode : uint8_t { fix, report, strict, off };
enum class Level : uint8_t { copies, standard, deep };
enum class CupyAllocator : uint8_t { own, async };
enum class Verbosity : uint8_t { quiet, findings, summary, trace };
enum class PeerPath : uint8_t { automatic, stage };
enum class RepairStrategy : uint8_t { automatic, pieces, kernel };
enum class TablePlace : uint8_t { shared, in_process };

inline constexpr unsigned kMaxStackDepth = 128;

using RuleActions = std::array<std::optional<Action>, kRuleCount>;

struct Options {
  // With every default.
  Options();

#define MEMGUARD_OPTION(Type, field, ...) Type field{};
#include "analysis/core/options/options.inc"
#undef MEMGUARD_OPTION

  // What the mode alone asks for.
  Action mode_action(Rule rule) const;
  // MEMGUARD_RULES over the mode.
  Action action(Rule rule) const { return rules[static_cast<size_t>(rule)].value_or(mode_action(rule)); }
};

std::string_view name(Mode mode);
std::string_view name(Level level);

// Each is a sentence that names the bad value and the nearest valid one.
using Complaints = std::vector<std::string>;

struct OptionInfo {
  std::string_view variable;
  std::string_view flag;    // of `memguard run`, without its dashes
  std::string_view values;  // "a|b|c", or a placeholder in capitals
  std::string_view default_value;
  std::string_view help;
  // Leaves alone whatever it complains of.
  void (*parse)(const OptionInfo&, std::string_view value, Options&, Complaints&);
};

std::span<const OptionInfo> all_options();

// Reads every MEMGUARD_* entry of a null-terminated "NAME=value" list. An empty value counts as unset.
Options parse_environment(const char* const* environment, Complaints& complaints);

// Fills in %p, %h, %r and %%.
std::string expand_log_path(std::string_view pattern, int pid, std::string_view host,
                            std::optional<int> rank);
inline constexpr std::string_view kLogToStderr = "-";
// `memguard run` sets this variable to its MEMGUARD_LOG if it will sum that log up, so that processes need
// not.
inline constexpr const char* kSummedUpVariable = "_MEMGUARD_SUMMED_UP";
// Each `memguard run` adds a word of its own to this one, by which it knows its processes in a shared log.
inline constexpr const char* kRunsVariable = "_MEMGUARD_RUNS";
inline constexpr std::string_view kDefaultLogPath = "memguard.%h.%p.jsonl";

// The rank that Open MPI, MPICH, Slurm or torchrun gave this process.
std::optional<int> launcher_rank(const char* const* environment);

}  // namespace memguard
