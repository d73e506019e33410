// `memguard report`, and the formats that it writes.
#pragma once

#include <string>
#include <vector>

#include "analysis/json.h"
#include "analysis/logs/reader.h"
#include "analysis/logs/summary.h"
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

// A summary whose stacks are resolved, and what a reader should know about its making.
struct Report {
  logs::Summary summary;
  std::vector<logs::Input> inputs;
  std::vector<std::string> notes;
};

struct SourceLine {
  uint64_t number;
  std::string text;
};
// The frame's line and `context` lines around it. Empty unless the binary that ran names the file,
// and the file has not been edited since that binary was built.
std::vector<SourceLine> source_lines(const Frame& frame, uint64_t context);

std::string text_report(const Report& report, const Palette& palette, bool full);
// One line for each site, as `memguard run` ends with.
std::string site_lines(const logs::Summary& summary, const Palette& palette, size_t most);
// Adds a row of label, function and place for the user's own frame, or with `full` for every frame.
void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows);
// The lines that say where a range was made and ended.
std::string range_sites(const logs::Range& range, const Palette& palette, bool full, std::string_view indent);
void json_report(const Report& report, const TextSink& sink);
void sarif_report(const Report& report, const std::string& source_root, const TextSink& sink);
std::string html_report(const Report& report);

// Takes hex, with or without 0x. Throws Error.
uint64_t parse_address(const std::string& text);

}  // namespace memguard::command
