#include "tools/command/reference.h"
#include "tools/command/terminal.h"

namespace memguard::command {
namespace {

// The first sentence, without what a shell would read as syntax.
std::string hint(std::string_view help) {
  std::string text(help.substr(0, help.find(". ")));
  std::erase_if(
      text, [](char letter) { return std::string_view("'`[]\\").find(letter) != std::string_view::npos; });
  return text.ends_with('.') ? text.substr(0, text.size() - 1) : text;
}

std::string bash_reply(const FlagInfo& flag) {
  if (!flag.choices.empty())
    return concat("mapfile -t COMPREPLY < <(compgen -W '", joined(flag.choices, " "), "' -- \"$word\")");
  if (flag.placeholder == "PROGRAM") return R"(mapfile -t COMPREPLY < <(compgen -c -- "$word"))";
  return flag.takes_path() ? "compopt -o default 2>/dev/null" : ":";
}

std::string zsh_action(const FlagInfo& flag) {
  if (!flag.choices.empty()) return concat('(', joined(flag.choices, " "), ')');
  return flag.placeholder == "PROGRAM" ? "_normal" : flag.takes_path() ? "_files" : " ";
}

std::string fish_values(const FlagInfo& flag) {
  if (!flag.choices.empty()) return concat(" -a '", joined(flag.choices, " "), '\'');
  return flag.placeholder == "PROGRAM" ? " -F -a '(__fish_complete_command)'"
         : flag.takes_path()           ? " -F"
                                       : "";
}

}  // namespace

std::string bash_completion(const Commands& commands) {
  FlagInfo names;
  std::string values;
  std::string flags;
  std::string positionals;
  for (const CommandInfo& command : commands) {
    names.choices.push_back(command.name);
    FlagInfo all{.choices = {"--help"}};
    for (const FlagInfo& flag : command.flags) {
      all.choices.push_back("--" + flag.name);
      if (flag.placeholder.empty()) continue;
      append(values, "    ", command.name, ":--", flag.name,
             flag.letter.empty() ? "" : concat(" | ", command.name, ":-", flag.letter), ") ",
             bash_reply(flag), "; return ;;\n");
    }
    append(flags, "    ", command.name, ":-*) ", bash_reply(all), " ;;\n");
    append(positionals, "    ", command.name, ":*) ", bash_reply(command.positional), " ;;\n");
  }
  return concat(R"(_memguard() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} i
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then )",
                bash_reply(names), R"(; return; fi
  for ((i = 2; i < COMP_CWORD - 1; i++)); do
    if [[ ${COMP_WORDS[i]} == -- ]]; then compopt -o default 2>/dev/null; return; fi
  done
  if [[ $word == = ]]; then word=; elif [[ $before == = ]]; then before=${COMP_WORDS[COMP_CWORD - 2]}; fi
  case $command:$before in
)",
                values, "  esac\n  case $command:$word in\n", flags, positionals,
                "  esac\n}\ncomplete -F _memguard memguard\n");
}

std::string zsh_completion(const Commands& commands) {
  std::string script = "#compdef memguard\n\nif ((CURRENT == 2)); then\n  local -a subcommands=(\n";
  for (const CommandInfo& command : commands)
    append(script, "    '", command.name, ':', hint(command.summary), "'\n");
  script +=
      "  )\n  _describe command subcommands\n  return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n";
  for (const CommandInfo& command : commands) {
    append(script, "  ", command.name, ")\n    _arguments -S '--help[Show the help]'");
    for (const FlagInfo& flag : command.flags) {
      append(script, " \\\n      '*--", flag.name, flag.placeholder.empty() ? "" : "=", '[', hint(flag.help),
             ']', flag.placeholder.empty() ? "" : concat(':', flag.name, ':', zsh_action(flag)), '\'');
    }
    const FlagInfo& positional = command.positional;
    if (!positional.placeholder.empty()) {
      append(script, " \\\n      '*:", positional.placeholder == "PROGRAM" ? "::" : "",
             positional.placeholder, ':', zsh_action(positional), '\'');
    }
    script += "\n    ;;\n";
  }
  return script + "esac\n";
}

std::string fish_completion(const Commands& commands) {
  std::string script = "complete -c memguard -f\n";
  for (const CommandInfo& command : commands) {
    append(script, "complete -c memguard -n __fish_use_subcommand -a ", command.name, " -d '",
           hint(command.summary), "'\n");
    const std::string start =
        concat("complete -c memguard -n '__fish_seen_subcommand_from ", command.name, '\'');
    if (!fish_values(command.positional).empty())
      append(script, start, fish_values(command.positional), '\n');
    for (const FlagInfo& flag : command.flags) {
      append(script, start, " -l ", flag.name, flag.letter.empty() ? "" : " -s " + flag.letter,
             flag.placeholder.empty() ? ""
             : flag.takes_path()      ? " -r"
                                      : " -x",
             fish_values(flag), " -d '", hint(flag.help), "'\n");
    }
  }
  return script;
}

}  // namespace memguard::command
