// A report as text, JSON and SARIF.
#pragma once

#include "analysis/core/log/key_writer.h"
#include "tools/command/report/report.h"
#include "tools/command/terminal.h"

namespace memguard::command {

void text_report(Report& report, const Palette& palette, bool full, const TextSink& sink);
std::string site_text(Report& report, const logs::Site& site, size_t number, const Palette& palette,
                      bool full);
// A line for each site, as `memguard run` ends with.
std::string site_lines(Report& report, const Palette& palette, size_t most);

void json_report(Report& report, const TextSink& sink);
// For the parts of a JSON report that have the log's keys.
inline logs::KeyWriter keys_of(JsonWriter& json) { return {json, logs::Document::report}; }

void sarif_report(Report& report, const std::string& source_root, const TextSink& sink);

}  // namespace memguard::command
