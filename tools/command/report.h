// `memguard report`, and the formats that it writes.
#pragma once

#include <string>
#include <vector>

#include "analysis/json.h"
#include "analysis/logs/reader.h"
#include "analysis/logs/summary.h"
#include "tools/command/symbols.h"
#include "tools/command/terminal.h"

namespace memguard::command {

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
  Colour colour = Colour::kAuto;
};

int report(const ReportArguments& arguments);

// What the formats write from. They take one site's detail at a time, and pass their text on as it grows.
struct Report {
  logs::Summary summary;
  std::vector<logs::Input> inputs;
  Symbolizer symbolizer;

  // With its stacks resolved.
  std::optional<logs::Detail> detail(const logs::Site& site);
  // The line to look at.
  std::optional<Frame> location(const logs::Site& site);
  // What a reader should know about the logs, and about the binaries of the sites that were asked for so far.
  std::vector<std::string> notes() const;
};

void text_report(Report& report, const Palette& palette, bool full, const TextSink& sink);
// One line for each site, as `memguard run` ends with.
std::string site_lines(Report& report, const Palette& palette, size_t most);
// Adds a row of label, function and place for the user's own frame, or with `full` for every frame.
void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows);
// The lines that say where a range was made and ended.
std::string range_sites(const logs::Range& range, const Palette& palette, bool full, std::string_view indent);
void json_report(Report& report, const TextSink& sink);
void sarif_report(Report& report, const std::string& source_root, const TextSink& sink);
void html_report(Report& report, const TextSink& sink);

// Takes hex, with or without 0x. Throws Error.
uint64_t parse_address(const std::string& text);

}  // namespace memguard::command
