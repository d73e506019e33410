// The JSON report.
#include "analysis/rules.h"
#include "analysis/text.h"
#include "tools/command/json.h"
#include "tools/command/report.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

void set_number(Json& json, const char* key, const std::optional<uint64_t>& number) {
  if (number) json[key] = *number;
}
void set_address(Json& json, const char* key, const std::optional<uint64_t>& address) {
  if (address) json[key] = hex_text(*address);
}

Json frame_json(const logs::Frame& frame) {
  Json json = Json::object();
  set_text(json, "function", frame.function);
  if (!frame.file.empty()) json["file"] = frame.file, json["line"] = frame.line;
  if (frame.inlined) json["inlined"] = true;
  if (frame.module.empty()) return json;
  json["module"] = frame.module;
  json["build_id"] = frame.build_id;
  json["offset"] = hex_text(frame.offset);
  json["binary"] = frame.resolution == logs::Resolution::kBinary    ? "found"
                   : frame.resolution == logs::Resolution::kChanged ? "changed"
                                                                    : "missing";
  return json;
}

Json shape_json(const logs::Shape& shape) {
  return {{"width", shape.width}, {"height", shape.height}, {"depth", shape.depth}};
}

Json end_json(const logs::End& end) {
  return {{"base", hex_text(end.base)},     {"first", hex_text(end.first)}, {"pitch", end.pitch},
          {"slice_pitch", end.slice_pitch}, {"claimed", end.claimed},       {"memory", end.memory}};
}

Json range_json(const logs::Range& range) {
  Json json = {{"kind", range.kind},
               {"address", hex_text(range.address)},
               {"size", range.size},
               {"state", range.state},
               {"serial", range.serial}};
  set_text(json, "side", range.side);
  set_number(json, "device", range.device);
  set_text(json, "access", range.access);
  if (range.pitch != 0) json["pitch"] = range.pitch;
  set_number(json, "owner_pid", range.owner_pid);
  if (!range.made.empty()) json["made"] = list(range.made, frame_json);
  if (!range.ended.empty()) json["ended"] = list(range.ended, frame_json);
  return json;
}

Json piece_json(const logs::Piece& piece) {
  Json json = shape_json(piece.shape);
  json["step"] = piece.step;
  set_address(json, "source", piece.source);
  set_address(json, "destination", piece.destination);
  return json;
}

void add_detail(const logs::Detail& detail, Json& json) {
  json["message"] = detail.message;
  json["stack"] = list(detail.stack, frame_json);
  if (!detail.python.empty()) json["python"] = list(detail.python, frame_json);
  set_text(json, "runtime_call", detail.runtime_call);
  if (detail.result) json["result"] = *detail.result;
  set_address(json, "address", detail.address);
  if (const auto& transfer = detail.transfer) {
    Json& object = json["transfer"] = shape_json(transfer->shape);
    if (transfer->source) object["source"] = end_json(*transfer->source);
    if (!transfer->source) object["fill"] = true;
    object["destination"] = end_json(transfer->destination);
  }
  json["ranges"] = list(detail.ranges, range_json);
  if (detail.ranges_omitted != 0) json["ranges_omitted"] = detail.ranges_omitted;
  if (detail.piece_count != 0) {
    json["pieces"] = list(detail.pieces, piece_json);
    json["piece_count"] = detail.piece_count;
  }
  if (const auto& failure = detail.earlier_failure) {
    json["earlier_failure"] = {
        {"call", failure->call}, {"result", failure->result}, {"stack", list(failure->stack, frame_json)}};
  }
}

Json site_json(const logs::Summary& summary, const logs::Site& site) {
  Json json = {{"rule", site.rule},
               {"action", site.action},
               {"call", site.call},
               {"count", site.count},
               {"ranks", ranks_of(summary, site.processes)},
               {"processes", site.processes},
               {"first_time", site.first_time},
               {"last_time", site.last_time}};
  if (const logs::Frame* frame = culprit(site)) json["location"] = frame_json(*frame);
  if (site.detail) json["first_process"] = site.detail_process;
  if (site.detail) add_detail(*site.detail, json);
  return json;
}

void add_totals(const logs::Totals& totals, Json& json) {
  json.update({{"copies", totals.copies},
               {"fills", totals.fills},
               {"allocations", totals.allocations},
               {"frees", totals.frees},
               {"suppressed", totals.suppressed},
               {"held_count", totals.held_count},
               {"held_bytes", totals.held_bytes}});
}

Json process_json(const logs::Process& process) {
  Json json = {{"run", process.run}, {"host", process.host}, {"pid", process.pid}};
  set_number(json, "rank", process.rank);
  set_text(json, "program", process.program);
  set_text(json, "mode", process.mode);
  set_text(json, "version", process.version);
  json["exited"] = process.totals.has_value();
  if (process.totals) add_totals(*process.totals, json);
  return json;
}

Json input_json(const logs::Input& input) {
  Json json = {{"name", input.name}, {"lines", input.lines}, {"records", input.records}};
  json["skipped"] = {{"other", input.other.count},
                     {"damaged", input.damaged.count},
                     {"too_long", input.too_long.count},
                     {"too_deep", input.too_deep.count},
                     {"newer", input.newer.count}};
  if (input.cut_short) json["cut_short"] = true;
  set_text(json, "error", input.error);
  return json;
}

}  // namespace

std::string json_report(const Report& report) {
  const logs::Summary& summary = report.summary;
  Json totals = {{"findings", summary.count()}};
  for (const std::string_view action : kOutcomeNames) totals[std::string(action)] = summary.count(action);
  add_totals(summary.totals, totals);
  totals["filtered_out"] = summary.filtered_out;
  uint64_t skipped = 0;
  for (const logs::Input& input : report.inputs) skipped += input.skipped();
  totals["skipped_lines"] = skipped;

  Json json = {{"version", 1}, {"totals", std::move(totals)}};
  json["findings"] = list(summary.sites, [&](const logs::Site& site) { return site_json(summary, site); });
  if (summary.address) {
    json["address"]["value"] = hex_text(*summary.address);
    json["address"]["ranges"] = list(summary.sightings, [](const logs::Sighting& sighting) {
      Json range = range_json(sighting.range);
      range["process"] = sighting.process;
      return range;
    });
  }
  json["held"] = list(summary.holdings, [](const logs::Holding& holding) {
    return Json{{"kind", holding.held.kind},
                {"count", holding.held.count},
                {"bytes", holding.held.bytes},
                {"processes", holding.processes},
                {"made", list(holding.held.made, frame_json)}};
  });
  json["processes"] = list(summary.processes, process_json);
  json["warnings"] = list(summary.warnings, [](const logs::Warning& warning) {
    return Json{{"message", warning.message}, {"processes", warning.processes}};
  });
  json["inputs"] = list(report.inputs, input_json);
  json["notes"] = report.notes;
  return dumped(json);
}

}  // namespace memguard::command
