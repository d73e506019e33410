#include "tools/command/reference.h"

#include "analysis/core/options/options.h"
#include "analysis/core/text/text.h"
#include "tools/command/terminal.h"

namespace memguard::command {
namespace {

std::string generated_notice(std::string_view page, std::string_view table) {
  return concat("<!-- Written by `memguard generate ", page, "` from analysis/", table, ". -->\n");
}

// In the order of Severity.
constexpr std::array kConsequences = {"an error", "wrong data", "corruption"};

std::string values_cell(std::string_view values) {
  std::vector<std::string> cells;
  for (const std::string_view value : split(values, '|')) cells.push_back(concat('`', value, '`'));
  return joined(cells, ", ");
}

constexpr std::string_view kActionsSection = R"(
## Actions

| Action | Effect |
|---|---|
| `ignore` | forwards the call, and logs nothing |
| `report` | logs the finding, and forwards the call unchanged |
| `fix` | does exactly what the call named, or waits for the work that it races with; only for [some rules](rules.md) |
| `refuse` | moves no byte, and returns the vendor's error code |
| `abort` | logs the finding, then ends the process with `SIGABRT`, for a debugger or a core file |

```sh
memguard run --rules pitch-ignored=fix,use-after-free=abort -- ./app
MEMGUARD_RULES=all=report,sparse-span=fix LD_PRELOAD=libmemguard.so ./app
```

## Suppression files

A suppression file silences findings by their stack, say in a library that you cannot change. Each line is
`rule:pattern`. The call is still fixed or refused, but it is not logged and does not abort; the process's summary
counts it as suppressed.

```text
# The solver reads its padding on purpose.
pitch-ignored:Solver::download_halo
overlap:^libvendor.so$
all:third_party/*/legacy_copy
```

| Part | Meaning |
|---|---|
| rule | a rule's name, or `all` or `*` for every rule |
| pattern | matches any part of the function, module or source file of any frame in the finding's stack, inlined and Python ones included |
| `*` | any text |
| `^`, `$` | the start and the end of a name; a module or file is tried with and without its folder |
| `#` | starts a comment, at the start of a line or after a space |

Spaces around each part, any line ending, and UTF-8 or UTF-16 with a byte order mark are accepted, up to 4 MiB.
`memguard run` names each bad line and does not start the program. The library alone warns, and applies the
other lines.
)";

std::string roff(std::string_view text) {
  std::string out;
  bool code = false;
  for (const char letter : text) {
    if ((out.empty() || out.back() == '\n') && (letter == '.' || letter == '\'')) out += "\\&";
    if (letter == '`') code = !code;
    out += letter == '`'    ? (code ? "\\fB" : "\\fR")
           : letter == '\\' ? "\\e"
           : letter == '-'  ? "\\-"
                            : std::string(1, letter);
  }
  return out;
}

std::string man_item(std::string_view term, std::string_view text) {
  return concat(".TP\n", roff(term), '\n', roff(text), '\n');
}

}  // namespace

bool FlagInfo::takes_path() const {
  return placeholder == "FILE" || placeholder == "PATH" || placeholder == "DIR" || placeholder == "LOG";
}

std::string default_text(const RuleInfo& rule) {
  return concat(name(rule.default_action),
                rule.can_fix && rule.default_action != Action::fix ? "; can fix" : "");
}

std::string rules_page() {
  std::string page =
      generated_notice("rules", "checks/rule_table.cpp") + "# Rules\n\n" +
      wrapped(
          "Every finding names one rule. `memguard explain RULE` prints the same text, and "
          "[`MEMGUARD_RULES`](options.md) changes a rule's action. A call that the driver itself "
          "rejects, and that stays rejected, is logged as `refused`.",
          "") +
      "\n| Rule | Default | Risks | Meaning |\n|---|---|---|---|\n";
  for (const RuleInfo& rule : all_rules()) {
    append(page, "| [`", rule.name, "`](#", rule.name, ") | ", default_text(rule), " | ",
           kConsequences[static_cast<size_t>(rule.severity)], " | ", rule.meaning, " |\n");
  }
  for (const RuleInfo& rule : all_rules()) {
    append(page, "\n## ", rule.name, "\n\n", wrapped(rule.cause, ""), "\n```cpp\n", rule.example, "\n```\n\n",
           wrapped(concat("Fix: ", rule.advice, '.'), ""));
  }
  return page;
}

std::string options_page() {
  std::string page = generated_notice("options", "core/options/options.inc") + "# Options\n\n" +
                     wrapped(
                         "Each option is an environment variable, and a flag of `memguard run`; the flag "
                         "wins. Values other than paths ignore letter case and spaces. `memguard run` stops "
                         "at a bad value or an unknown `MEMGUARD_*` name, and gives the nearest valid "
                         "spelling. The library alone warns once, and applies the default.",
                         "") +
                     "\n| Variable | Flag | Values | Default | Meaning |\n|---|---|---|---|---|\n";
  for (const OptionInfo& option : all_options()) {
    append(page, "| `", option.variable, "` | `--", option.flag, "` | ", values_cell(option.values), " | ",
           option.default_value.empty() ? "none" : concat('`', option.default_value, '`'), " | ", option.help,
           " |\n");
  }
  return page.append(kActionsSection);
}

std::string man_page(const Commands& commands) {
  std::string page =
      ".TH MEMGUARD 1 \"\" \"memguard " MEMGUARD_VERSION
      "\" \"User Commands\"\n.nh\n.ad l\n"
      ".SH NAME\nmemguard \\- find, repair and explain GPU memory faults and stream races\n.SH SYNOPSIS\n";
  for (const CommandInfo& command : commands) {
    const std::string& placeholder = command.positional.placeholder;
    append(page,
           roff(concat("`memguard ", command.name, "` [options]",
                       placeholder == "PROGRAM" ? " -- PROGRAM ..."
                       : placeholder.empty()    ? ""
                                                : concat(" [", placeholder, ']'))),
           "\n.br\n");
  }
  page += ".SH COMMANDS\n";
  for (const CommandInfo& command : commands) {
    append(page, ".SS ", command.name, '\n', roff(command.summary), ".\n", roff(command.details), '\n');
    if (!command.positional.placeholder.empty())
      page += man_item(command.positional.placeholder, command.positional.help);
    for (const FlagInfo& flag : command.flags) {
      page += man_item(concat(flag.letter.empty() ? "" : concat("`-", flag.letter, "`, "), "`--", flag.name,
                              "` ", flag.placeholder),
                       flag.help);
    }
  }
  page += ".SH RULES\n";
  for (const RuleInfo& rule : all_rules())
    page += man_item(concat('`', rule.name, "` (", default_text(rule), ')'), rule.meaning);
  page += ".SH ENVIRONMENT\n";
  for (const OptionInfo& option : all_options()) {
    page += man_item(concat('`', option.variable, '`'),
                     concat("As `run --", option.flag, "`, also where libmemguard.so is preloaded by hand."));
  }
  return page + man_item("`NO_COLOR`", "Turns colour off, unless `--color always` is given.");
}

}  // namespace memguard::command
