// The subcommands. Each gives the exit status, or throws Error.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/command/terminal.h"

namespace memguard::command {

struct RunArguments {
  std::map<std::string, std::vector<std::string>> values;  // by variable
  std::vector<std::string> command;
  Colour colour = Colour::kAuto;
};
int run(const RunArguments& arguments);

struct ReportArguments {
  std::vector<std::string> paths;
  std::string format;  // empty: by the name of `output`, or else text
  std::string output;
  std::vector<std::string> rules;
  std::vector<std::string> actions;
  std::vector<std::string> ranks;
  std::string address;
  std::vector<std::string> binaries;
  std::string source_root = ".";
  bool full = false;
  bool follow = false;
  Colour colour = Colour::kAuto;
};
int report(const ReportArguments& arguments);

struct InspectArguments {
  std::string target;  // a pid or a table's name; empty to list the tables
  std::string address;
  std::vector<std::string> binaries;
  bool full = false;
  bool holders_only = false;
  bool as_json = false;
  bool watch = false;
  double interval = 2;  // seconds
  Colour colour = Colour::kAuto;
};
int inspect(const InspectArguments& arguments);

int explain(const std::string& rule, Colour colour);

int metrics(const std::string& output);

int doctor(bool as_json, Colour colour);
// The half of `doctor` that runs under the preload. It prints `key value` lines.
int probe_driver();

// `typed` in its plain spelling, if it is one of `names`. Throws Error.
std::string chosen(std::string_view flag, const std::string& typed,
                   const std::vector<std::string_view>& names);
// Takes hex, with or without 0x. Throws Error.
uint64_t parse_address(const std::string& text);

}  // namespace memguard::command
