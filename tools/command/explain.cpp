#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "analysis/core/rules.h"
#include "analysis/core/text/text.h"
#include "tools/command/commands.h"
#include "tools/command/reference.h"

namespace memguard::command {
namespace {

// What people look for that is no rule's name. Words are in lower case, with letters and digits alone.
struct Topic {
  std::string_view words;
  std::string_view title;
  std::string_view text;
  std::string_view rules;
};
constexpr Topic kTopics[] = {
    {"710 assert assertion devicesideassert", "Device-side asserts (error 710)",
     "An assert inside a kernel has failed, in PyTorch most often for an index or a token id that is out of "
     "range. The call that returns the error is only the first to learn of it. Under `memguard run`, the "
     "finding names the launch, its line and the assert, with no need for CUDA_LAUNCH_BLOCKING=1.",
     "driver-error"},
    {"700 illegaladdress illegalmemoryaccess 714 715 illegalinstruction 716 misalignedaddress 717 718 719 "
     "launchfailure launchfailed",
     "GPU faults (errors 700 and 714 to 719)",
     "Earlier work on the GPU faulted, and the call that returns the error is only the first to learn of it. "
     "Under `memguard run`, the finding names the launch, its line and what lies at the address. `memguard "
     "run --level deep` adds the line inside the kernel.",
     "driver-error kernel-overrun stale-argument ended-in-use use-after-free out-of-bounds unmapped "
     "no-access"},
    {"executionfailed unhandledcudaerror statusinternalerror", "A library's call has failed",
     "cuBLAS, cuDNN and NCCL give such an error too when an earlier kernel has faulted, or failed an assert. "
     "If so, the finding of `memguard run` names that launch and its line.",
     "driver-error out-of-bounds"},
    {"oom 2 outofmemory memoryallocation allocfailed resourceexhausted", "Out of memory (error 2)",
     "A failed allocation is no finding, but it is logged with the lines that held the memory, and which "
     "were growing. `memguard run` shows that if the program then fails, and `memguard report` always does. "
     "For a running process, use `memguard inspect PID --watch`."},
    {"nan nans inf garbage wrongresult wrongnumbers nondeterministic", "NaN, and other wrong numbers",
     "Most come from the arithmetic, which memguard does not judge. Those that come and go, or vanish under "
     "CUDA_LAUNCH_BLOCKING=1, often come from memory: `memguard run` finds a missing wait between streams, "
     "and `memguard run --level deep` a kernel that reads outside its tensor, or reads one that nothing has "
     "written.",
     "stream-race ended-in-use host-race uninitialised-read kernel-overrun stale-argument"},
    {"leak leaks memoryleak peak memory growing", "Leaks",
     "A leak is no finding. `memguard inspect PID` lists what a running process holds by line, and `--watch` "
     "shows which lines grow. After `memguard run --log FILE`, `memguard report FILE` lists each device's "
     "peak and what was never freed; its HTML form plots memory over time."},
    {"race races datarace racecondition sync synchronization", "Races",
     "Work on two streams, or of the CPU and a stream, has no order unless an event or a wait gives it one. "
     "For races between the threads of one kernel, use `compute-sanitizer --tool racecheck`.",
     "stream-race ended-in-use host-race"},
    {"1 invalidvalue invalidargument", "Invalid argument (error 1)",
     "The runtime gives this error for many faults. Under `memguard run`, the finding says which one it is.",
     "out-of-bounds sparse-span bad-pitch wrong-direction wrong-memory split-registration bad-free "
     "bad-mapping"},
    {"segfault sigsegv segmentationfault", "Segmentation faults",
     "The CPU touched device memory, or the driver was given a host buffer that is too short.",
     "host-access out-of-bounds"},
    {"doublefree", "A second free", "The finding names both frees.", "bad-free"},
};

// "cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS" and "illegal address" are one word. A long one
// counts within a pasted message too.
const Topic* topic_named(std::string_view typed) {
  constexpr size_t kLongWord = 11;
  std::string word = folded(typed);
  std::erase_if(word, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  for (const std::string_view prefix : {"cuda", "hip", "error"}) {
    if (word.starts_with(prefix)) word.erase(0, prefix.size());
  }
  const auto is_typed = [&](std::string_view known) {
    return known.size() >= kLongWord ? word.find(known) != std::string::npos : word == known;
  };
  // PyTorch ends every error with advice on "device-side assertions".
  if (const size_t advice = word.find("cudakernelerrorsmight"); advice != std::string::npos)
    word.resize(advice);
  const auto* found = std::ranges::find_if(
      kTopics, [&](const Topic& topic) { return std::ranges::any_of(split(topic.words, ' '), is_typed); });
  return found != std::end(kTopics) ? found : nullptr;
}

std::string rule_list(const std::vector<std::string_view>& names, const Palette& palette) {
  std::string text;
  for (const std::string_view name : names) {
    const std::optional<Rule> known = rule_named(name);
    if (!known) continue;
    const RuleInfo& rule = info(*known);
    append(text, palette.bold(rule.name), palette.faint(concat(" (", default_text(rule), ')')), '\n',
           wrapped(rule.meaning, "    "));
  }
  return text.empty() ? text
                      : text + "\n`memguard explain RULE` gives a rule's cause, an example and the fix.\n";
}

std::string rule_page(const RuleInfo& rule, const Palette& palette) {
  std::string text =
      concat(palette.bold(rule.name), '\n', wrapped(rule.meaning, "  "), '\n', palette.bold("Cause"), '\n',
             wrapped(rule.cause, "  "), '\n', palette.bold("Example"), '\n');
  for (const std::string_view line : split(rule.example, '\n'))
    append(text, "    ", palette.place(line), '\n');
  append(
      text, '\n', palette.bold("Fix"), '\n', wrapped(concat("To fix the program, ", rule.advice, '.'), "  "),
      '\n', palette.bold("What memguard does"), '\n',
      wrapped(concat("Default: ", default_text(rule), ". Choose another action with `memguard run --rules ",
                     rule.name, "=ACTION`, or silence one caller with the line `", rule.name,
                     ":FUNCTION` in a --suppress file."),
              "  "));
  return text;
}

}  // namespace

int explain(const std::string& rule, Colour colour) {
  const Palette palette(colour, STDOUT_FILENO);
  const std::optional<Rule> found = rule_named(rule);
  if (const Topic* topic = found ? nullptr : topic_named(rule)) {
    const std::string rules = rule_list(split(topic->rules, ' '), palette);
    write_output(concat(palette.bold(topic->title), '\n', wrapped(topic->text, "  "),
                        rules.empty() ? "" : "\n", rules));
    return kExitClean;
  }
  if (!rule.empty() && !found) {
    const std::string_view nearest = nearest_spelling(rule, rule_names());
    const std::string typed = folded(rule);
    if (nearest.find(typed) != std::string_view::npos || edit_distance(typed, nearest) <= nearest.size() / 3)
      throw Error(concat("there is no rule '", rule, "'; did you mean '", nearest, "'?"));
    throw Error(concat("nothing is known of '", rule,
                       "'. Try 700, 710, nan, 'out of memory', leak or race; or no word, for the rules."));
  }
  write_output(found ? rule_page(info(*found), palette) : rule_list(rule_names(), palette));
  return kExitClean;
}

}  // namespace memguard::command
