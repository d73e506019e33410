// `memguard report`, and the formats that it writes.
#pragma once

#include <string>
#include <vector>

#include "analysis/core/log/key_writer.h"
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
  bool follow = false;
  Colour colour = Colour::kAuto;
};

int report(const ReportArguments& arguments);
// Until a signal comes, or a pipe ends.
int follow(const ReportArguments& arguments, const std::vector<std::string>& paths, logs::Filter filter);

// What the formats write from. They take one site's detail at a time, and pass their text on as it grows.
struct Report {
  logs::Summary summary;
  std::vector<logs::Input> inputs;
  Symbolizer symbolizer;

  // With its stacks resolved.
  std::optional<logs::Detail> detail(const logs::Site& site);
  Shortage shortage(const logs::Failures& failures);
  Usage usage(size_t process);
  // The line to look at.
  std::optional<Frame> location(const logs::Site& site);
  // What a reader should know about the logs, and about the binaries of the sites that were asked for so far.
  std::vector<std::string> notes() const;
};

void text_report(Report& report, const Palette& palette, bool full, const TextSink& sink);
std::string site_text(Report& report, const logs::Site& site, size_t number, const Palette& palette,
                      bool full);
// One line for each site, as `memguard run` ends with.
std::string site_lines(Report& report, const Palette& palette, size_t most);
// Adds a row of label, function and place for the user's own frame, or with `full` for every frame.
void add_stack_rows(std::string_view label, const Stack& stack, const Palette& palette, bool full,
                    std::vector<Row>& rows);
// The lines that say where a range was made and ended.
std::string range_sites(const logs::Range& range, const Palette& palette, bool full, std::string_view indent);
// For the parts of a JSON report that have the log's keys.
inline logs::KeyWriter keys_of(JsonWriter& json) { return {json, logs::Document::report}; }
void json_report(Report& report, const TextSink& sink);
void sarif_report(Report& report, const std::string& source_root, const TextSink& sink);
void html_report(Report& report, const TextSink& sink);

// `typed` in its plain spelling, if it is one of `names`. Throws Error.
std::string chosen(std::string_view flag, const std::string& typed,
                   const std::vector<std::string_view>& names);
// Takes hex, with or without 0x. Throws Error.
uint64_t parse_address(const std::string& text);

}  // namespace memguard::command
