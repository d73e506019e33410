// The JSON report.
#include "analysis/core/log_format.h"
#include "analysis/core/rules.h"
#include "tools/command/report.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

void add_frame(JsonWriter& json, const Frame& frame) {
  json.add_unless_empty("function", frame.function);
  if (!frame.module.empty()) json.add_unless_empty("name", function_text(frame));
  if (!frame.file.empty()) json.add("file", frame.file).add("line", frame.line);
  if (frame.inlined) json.add("inlined", true);
  if (frame.module.empty()) return;
  json.add("module", frame.module).add("build_id", frame.build_id).add_hex("offset", frame.offset);
  json.add("binary", frame.resolution == Resolution::kBinary    ? "found"
                     : frame.resolution == Resolution::kChanged ? "changed"
                                                                : "missing");
}

JsonWriter& add_shape(JsonWriter& json, const Extent& shape) {
  return json.add("width", shape.width).add("height", shape.height).add("depth", shape.depth);
}

void add_end(JsonWriter& json, std::string_view side, const logs::End& end) {
  json.open(side).add_hex("base", end.base).add_hex("first", end.first).add("pitch", end.pitch);
  json.add("slice_pitch", end.slice_pitch).add("claimed", end.claimed).add("memory", end.memory).close();
}

void add_piece(JsonWriter& json, const logs::Piece& piece) {
  add_shape(json, piece.shape).add("step", piece.step);
  json.add_hex("source", piece.source).add_hex("destination", piece.destination);
}

void add_work(JsonWriter& json, const logs::Work& work) {
  json.add("call", work.call).add_unless_empty("kernel", work.kernel).add_unless_empty("stream", work.stream);
  json.add_unless_empty("use", work.use).add_hex("address", work.address);
  add_stack(json.add_if(work.address.has_value(), "size", work.size), "stack", work.stack);
  if (work.stack.empty()) return;
  add_frame(json.open("location"), *own_frame(work.stack));
  json.close();
}

void add_queued_work(JsonWriter& json, const logs::Detail& detail) {
  json.add_unless_empty("kernel", detail.kernel);
  if (const auto& race = detail.race) {
    json.open("race")
        .add("learned", race->learned)
        .add("waited_us", race->waited_us)
        .add("latent", race->latent);
    add_work(json.open("earlier"), race->earlier);
    add_work(json.close().open("later"), race->later);
    json.close().close();
  }
  if (const auto& fault = detail.fault) {
    json.open("fault").add("rests_on", fault->rests_on).add_unless_empty("access", fault->access);
    json.add_objects("launches", fault->launches, add_work).close();
  }
}

void add_detail(JsonWriter& json, const logs::Detail& detail) {
  json.add("message", detail.message).add_objects("stack", detail.stack, add_frame);
  if (const auto python = by_language(detail.python).python) json.add_objects("python", *python, add_frame);
  json.add_unless_empty("runtime_call", detail.runtime_call);
  json.add("result", detail.result).add_hex("address", detail.address);
  add_queued_work(json, detail);
  if (const auto& transfer = detail.transfer) {
    add_shape(json.open("transfer"), transfer->shape).add_if(!transfer->source, "fill", true);
    if (transfer->source) add_end(json, "source", *transfer->source);
    add_end(json, "destination", transfer->destination);
    json.close();
  }
  json.add_objects("ranges", detail.ranges, add_range);
  if (detail.ranges_omitted != 0) json.add("ranges_omitted", detail.ranges_omitted);
  if (detail.piece_count != 0)
    json.add_objects("pieces", detail.pieces, add_piece).add("piece_count", detail.piece_count);
  if (const auto& failure = detail.earlier_failure) {
    json.open("earlier_failure").add("call", failure->call).add("result", failure->result);
    add_stack(json, "stack", failure->stack).close();
  }
}

void add_site(JsonWriter& json, Report& report, const logs::Site& site) {
  json.add("rule", site.rule).add("action", site.action).add("call", site.call).add("count", site.count);
  json.add("ranks", report.summary.ranks(site.processes)).add("processes", site.processes);
  json.add("first_time", site.first_time).add("last_time", site.last_time);
  const std::optional<logs::Detail> detail = report.detail(site);
  if (!detail) return;
  if (const Frame* frame = culprit(*detail)) {
    add_frame(json.open("location"), *frame);
    json.close();
  }
  add_detail(json.add("first_process", site.detail_process), *detail);
}

void add_totals(JsonWriter& json, const logs::Totals& totals) {
  for (const auto& [key, field] : logs::kTotalsKeys) json.add(key, totals.*field);
}

void add_process(JsonWriter& json, const logs::Process& process) {
  json.add("run", process.run).add("host", process.host).add("pid", process.pid).add("rank", process.rank);
  json.add_unless_empty("program", process.program).add_unless_empty("mode", process.mode);
  json.add_unless_empty("version", process.version).add("exited", process.exited());
  json.add_unless_empty("signal", process.signal);
  if (process.totals) add_totals(json, *process.totals);
}

void add_input(JsonWriter& json, const logs::Input& input) {
  json.add("name", input.name).add("lines", input.lines).add("records", input.records);
  json.open("skipped").add("other", input.other.count).add("damaged", input.damaged.count);
  json.add("too_long", input.too_long.count).add("too_deep", input.too_deep.count);
  json.add("newer", input.newer.count).close();
  json.add_if(input.cut_short, "cut_short", true).add_unless_empty("error", input.error);
}

}  // namespace

JsonWriter& add_stack(JsonWriter& json, std::string_view key, const Stack& stack) {
  const auto [python, native] = by_language(stack);
  json.add_objects(key, native, add_frame);
  return python ? json.add_objects(python_key(key), *python, add_frame) : json;
}

void add_range(JsonWriter& json, const logs::Range& range) {
  json.add("kind", range.kind).add_hex("address", range.address).add("size", range.size);
  json.add("state", range.state).add("serial", range.serial).add_unless_empty("side", range.side);
  json.add("device", range.device).add_unless_empty("access", range.access);
  json.add_if(range.pitch != 0, "pitch", range.pitch).add("owner_pid", range.owner_pid);
  if (!range.made.empty()) add_stack(json, "made", range.made);
  if (!range.ended.empty()) add_stack(json, "ended", range.ended);
}

void add_located_stack(JsonWriter& json, std::string_view key, const Stack& stack) {
  add_stack(json, key, stack);
  if (stack.empty()) return;
  add_frame(json.open("location"), *own_frame(stack));
  json.close().add_unless_empty("runtime_call", call_written(stack));
}

void json_report(Report& report, const TextSink& sink) {
  const logs::Summary& summary = report.summary;
  JsonWriter json(sink);
  json.add("version", 1).open("totals").add("findings", summary.count());
  for (const std::string_view action : kOutcomeNames) json.add(action, summary.count(action));
  add_totals(json, summary.totals);
  uint64_t skipped = 0;
  for (const logs::Input& input : report.inputs) skipped += input.skipped();
  json.add("filtered_out", summary.filtered_out).add("skipped_lines", skipped).close();

  json.add_objects("findings", summary.sites,
                   [&](JsonWriter& item, const logs::Site& site) { add_site(item, report, site); });
  if (summary.address) {
    json.open("address").add_hex("value", summary.address);
    json.add_objects("ranges", summary.sightings, [](JsonWriter& item, const logs::Sighting& sighting) {
      add_range(item, sighting.range);
      item.add("process", sighting.process);
    });
    json.close();
  }
  json.add_objects("held", summary.holdings, [](JsonWriter& item, const logs::Holding& holding) {
    item.add("kind", holding.held.kind).add("count", holding.held.count).add("bytes", holding.held.bytes);
    item.add_if(holding.held.reset, "reset", true);
    add_stack(item.add("processes", holding.processes), "made", holding.held.made);
  });
  json.add_objects("memory", summary.shortages, [&](JsonWriter& item, const logs::Failures& failures) {
    item.add("process", failures.process).add("count", failures.count).add("time", failures.time);
    add_shortage(item, report.shortage(failures), add_located_stack);
  });
  json.add_objects("processes", summary.processes, [&](JsonWriter& item, const logs::Process& process) {
    add_process(item, process);
    if (process.usage_record)
      add_usage(item, report.usage(&process - summary.processes.data()), add_located_stack);
  });
  json.add_objects("warnings", summary.warnings, [](JsonWriter& item, const logs::Warning& warning) {
    item.add("message", warning.message).add("processes", warning.processes);
  });
  json.add_objects("inputs", report.inputs, add_input).add("notes", report.notes()).finish();
}

}  // namespace memguard::command
