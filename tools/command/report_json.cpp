// The JSON and SARIF reports. They share a file because the JSON library is slow to compile.
#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/rules.h"
#include "analysis/text.h"
#include "tools/command/report.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

using Json = nlohmann::ordered_json;

// ASCII only, so that no name can steer the terminal that shows it.
std::string dumped(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

template <typename Items, typename Convert>
Json list(const Items& items, Convert convert) {
  Json json = Json::array();
  for (const auto& item : items) json.push_back(convert(item));
  return json;
}

void set_text(Json& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}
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

std::set<uint64_t> ranks_of(const logs::Summary& summary, const logs::ProcessSet& set) {
  std::set<uint64_t> ranks;
  for (const size_t index : set) {
    if (summary.processes[index].rank) ranks.insert(*summary.processes[index].rank);
  }
  return ranks;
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

std::string percent_encoded(std::string_view path) {
  std::string uri;
  for (const unsigned char letter : path) {
    const bool plain = std::isalnum(letter) != 0 ||
                       std::string_view("/-._~").find(static_cast<char>(letter)) != std::string_view::npos;
    uri += plain ? std::string(1, static_cast<char>(letter))
                 : concat('%', "0123456789ABCDEF"[letter / 16], "0123456789ABCDEF"[letter % 16]);
  }
  return uri;
}

// In a SARIF message, brackets make a link and braces a placeholder.
Json sarif_message(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == '\\') escaped += '\\';
    if (letter == '{' || letter == '}') escaped += letter;
    escaped += letter;
  }
  return {{"text", escaped}};
}

class SarifWriter {
 public:
  explicit SarifWriter(const std::string& source_root) {
    const std::unique_ptr<char, void (*)(void*)> real(realpath(source_root.c_str(), nullptr), std::free);
    root_ = real ? real.get() : source_root;
    if (!root_.starts_with('/'))
      throw Error(concat("--source-root: ", source_root, " is neither a folder here nor a full path."));
    if (!root_.ends_with('/')) root_ += '/';
  }

  Json run(const Report& report) const {
    Json run;
    run["tool"]["driver"] = {
        {"name", "memguard"}, {"version", MEMGUARD_VERSION}, {"rules", list(all_rules(), rule)}};
    run["originalUriBaseIds"]["SRCROOT"]["uri"] = "file://" + percent_encoded(root_);
    Json invocation;
    invocation["executionSuccessful"] =
        std::ranges::all_of(report.inputs, &std::string::empty, &logs::Input::error);
    invocation["toolExecutionNotifications"] = list(report.notes, [](const std::string& note) {
      return Json{{"level", "note"}, {"message", sarif_message(note)}};
    });
    run["invocations"].push_back(std::move(invocation));
    run["results"] =
        list(report.summary.sites, [&](const logs::Site& site) { return result(report.summary, site); });
    return run;
  }

 private:
  static Json rule(const RuleInfo& rule) {
    Json json;
    json["id"] = rule.name;
    json["shortDescription"]["text"] = rule.meaning;
    json["fullDescription"]["text"] = rule.cause;
    json["help"]["text"] = concat("To fix the program, ", rule.advice, '.');
    json["defaultConfiguration"]["level"] = rule.default_action == Action::refuse ? "error" : "warning";
    return json;
  }

  Json location(const logs::Frame& frame) const {
    Json json;
    Json& physical = json["physicalLocation"];
    const std::string& path = frame.file.empty() ? frame.module : frame.file;
    if (path.starts_with('/') && !path.starts_with(root_)) {
      physical["artifactLocation"]["uri"] = "file://" + percent_encoded(path);
    } else {
      physical["artifactLocation"] = {
          {"uri", percent_encoded(path.substr(path.starts_with('/') ? root_.size() : 0))},
          {"uriBaseId", "SRCROOT"}};
    }
    if (!frame.file.empty() && frame.line != 0) physical["region"]["startLine"] = frame.line;
    if (!frame.function.empty())
      json["logicalLocations"].push_back({{"fullyQualifiedName", frame.function}, {"kind", "function"}});
    return json;
  }

  void add_stack(std::string_view title, const logs::Stack& stack, Json& result) const {
    if (stack.empty()) return;
    const auto frame_entry = [&](const logs::Frame& frame) {
      Json json = {{"location", location(frame)}};
      set_text(json, "module", frame.module);
      return json;
    };
    result["stacks"].push_back({{"message", sarif_message(title)}, {"frames", list(stack, frame_entry)}});
  }

  void add_related(std::string_view verb, const RangeGroup& group, const logs::Stack& stack,
                   Json& result) const {
    if (stack.empty()) return;
    Json related = location(*own_frame(stack));
    related["id"] = result["relatedLocations"].size();
    related["message"] = sarif_message(concat(verb, " here: ", group_text(group)));
    result["relatedLocations"].push_back(std::move(related));
  }

  Json result(const logs::Summary& summary, const logs::Site& site) const {
    Json json = {{"ruleId", site.rule}};
    const std::optional<Rule> known = rule_named(site.rule);
    if (known) json["ruleIndex"] = static_cast<size_t>(*known);
    const bool does_damage = known && info(*known).severity == Severity::corrupts_or_crashes;
    json["level"] = site.action == "refused" || (site.action != "fixed" && does_damage) ? "error" : "warning";
    std::string text =
        concat(site.action, ' ', site.rule, " in ", site.call, " (", spread_text(summary, site), ").");
    if (site.detail) append(text, '\n', joined(site.detail->message, "\n"));
    json["message"] = sarif_message(text);
    json["occurrenceCount"] = site.count;
    json["properties"] = {
        {"action", site.action}, {"call", site.call}, {"ranks", ranks_of(summary, site.processes)}};
    if (!site.detail) return json;
    if (const logs::Frame* frame = culprit(site)) json["locations"].push_back(location(*frame));
    add_stack("Python stack", site.detail->python, json);
    add_stack("Call stack", site.detail->stack, json);
    for (const RangeGroup& group : history(site.detail->ranges)) {
      add_related(made_verb(group.first->kind), group, group.first->made, json);
      add_related(ended_verb(*group.first), group, group.first->ended, json);
    }
    return json;
  }

  std::string root_;
};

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

std::string sarif_report(const Report& report, const std::string& source_root) {
  Json json = {{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"}, {"version", "2.1.0"}};
  json["runs"].push_back(SarifWriter(source_root).run(report));
  return dumped(json);
}

}  // namespace memguard::command
