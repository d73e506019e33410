// Pages and scripts that derive from the tables of rules, options and subcommands.
#pragma once

#include <string>
#include <vector>

#include "analysis/core/rules.h"

namespace memguard::command {

// A flag, or with no `name` the positional arguments.
struct FlagInfo {
  std::string name;  // without its dashes
  std::string letter;
  std::string placeholder;  // empty if it takes no value
  std::string help;
  std::vector<std::string> choices;

  bool takes_path() const;
};

struct CommandInfo {
  std::string name;
  std::string summary;
  std::string details;
  FlagInfo positional;
  std::vector<FlagInfo> flags;
};
using Commands = std::vector<CommandInfo>;

// "refuse; can fix".
std::string default_text(const RuleInfo& rule);

std::string rules_page();
std::string options_page();
std::string man_page(const Commands& commands);

std::string bash_completion(const Commands& commands);
std::string zsh_completion(const Commands& commands);
std::string fish_completion(const Commands& commands);

}  // namespace memguard::command
