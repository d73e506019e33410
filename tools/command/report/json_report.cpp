// The JSON report.
#include "analysis/core/rules.h"
#include "tools/command/report/blamed_work.h"
#include "tools/command/report/formats.h"

namespace memguard::command {
namespace {

void add_site(JsonWriter& json, Report& report, const logs::Site& site) {
  json.add("rule", site.rule).add("action", site.action).add("call", site.call).add("count", site.count);
  json.add("ranks", report.summary.ranks(site.processes)).add("processes", site.processes);
  json.add("first_time", site.first_time).add("last_time", site.last_time);
  const std::optional<logs::Detail> detail = report.detail(site);
  if (!detail) return;
  if (const Frame* frame = line_to_look_at(*detail)) keys_of(json)("location", *frame);
  keys_of(json.add("first_process", site.detail_process)).add(*detail);
}

void add_process(JsonWriter& json, const logs::Process& process) {
  logs::KeyWriter keys = keys_of(json);
  keys.add(logs::Identity{process.run, process.pid, process.host, process.rank});
  keys.add(logs::ProcessStart{process.version, process.mode, process.program, process.level});
  json.add("exited", process.exited()).add_unless_empty("signal", process.signal);
  json.add_if(process.exit_status != 0, "exit_status", process.exit_status);
  if (process.totals) keys.add(*process.totals);
}

void add_input(JsonWriter& json, const logs::Input& input) {
  json.add("name", input.name).add("lines", input.lines).add("records", input.records);
  json.open("skipped").add("other", input.other.count).add("damaged", input.damaged.count);
  json.add("too_long", input.too_long.count).add("too_deep", input.too_deep.count);
  json.add("newer", input.newer.count).close();
  json.add_if(input.cut_short, "cut_short", true).add_unless_empty("error", input.error);
}

}  // namespace

void json_report(Report& report, const TextSink& sink) {
  const logs::Summary& summary = report.summary;
  JsonWriter json(sink);
  json.add("version", 1).open("totals").add("findings", summary.count());
  for (const std::string_view action : kOutcomeNames) json.add(action, summary.count(action));
  keys_of(json).add(summary.totals);
  uint64_t skipped = 0;
  for (const logs::Input& input : report.inputs) skipped += input.skipped();
  json.add("filtered_out", summary.filtered_out).add("skipped_lines", skipped).close();

  json.add_objects("findings", summary.sites,
                   [&](JsonWriter& item, const logs::Site& site) { add_site(item, report, site); });
  if (summary.address) {
    json.open("address").add_hex("value", summary.address);
    json.add_objects("ranges", summary.sightings, [](JsonWriter& item, const logs::Sighting& sighting) {
      keys_of(item).add(sighting.range);
      item.add("process", sighting.process);
    });
    json.close();
  }
  json.add_objects("held", summary.holdings, [](JsonWriter& item, const logs::Holding& holding) {
    keys_of(item).add(holding.held);
    item.add("processes", holding.processes);
  });
  json.add_objects("memory", summary.shortages, [&](JsonWriter& item, const logs::Failures& failures) {
    item.add("process", failures.process).add("count", failures.count).add("time", failures.time);
    keys_of(item).add(report.shortage(failures));
  });
  json.add_objects("processes", summary.processes, [&](JsonWriter& item, const logs::Process& process) {
    add_process(item, process);
    if (process.usage_record) keys_of(item).add(report.usage(&process - summary.processes.data()));
  });
  json.add_objects("warnings", summary.warnings, [](JsonWriter& item, const logs::Warning& warning) {
    item.add("message", warning.message).add("processes", warning.processes);
  });
  json.add_objects("inputs", report.inputs, add_input).add("notes", report.notes()).finish();
}

}  // namespace memguard::command
