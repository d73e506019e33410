// The subcommands besides `report`. Each gives the exit status, or throws Error.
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

}  // namespace memguard::command
