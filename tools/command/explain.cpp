#include <unistd.h>

#include "analysis/rules.h"
#include "analysis/text.h"
#include "tools/command/commands.h"
#include "tools/command/reference.h"

namespace memguard::command {
namespace {

std::string rule_list(const Palette& palette) {
  std::string text;
  for (const RuleInfo& rule : all_rules()) {
    append(text, palette.bold(rule.name), palette.faint(concat(" (", default_text(rule), ')')), '\n',
           wrapped(rule.meaning, "    "));
  }
  return text + "\n`memguard explain RULE` gives a rule's cause, an example and the fix.\n";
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
  if (!rule.empty() && !found) {
    throw Error(
        concat("there is no rule '", rule, "'; did you mean '", nearest_spelling(rule, rule_names()), "'?"));
  }
  write_output(found ? rule_page(info(*found), palette) : rule_list(palette));
  return kExitClean;
}

}  // namespace memguard::command
