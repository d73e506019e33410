#include "analysis/explain/log_records.h"

#include <algorithm>
#include <map>

#include "analysis/core/geometry.h"
#include "analysis/core/log_format.h"
#include "analysis/core/text/json.h"

namespace memguard {
namespace {

constexpr size_t kMostHoldings = 64;
// Up to this many ranges each spell out their stacks.
constexpr size_t kFewRanges = 8;

JsonWriter& add_identity(JsonWriter& json, const ProcessInfo& process) {
  const std::string digits = hex_text(process.run).substr(2);
  json.add("run", std::string(16 - digits.size(), '0') + digits);
  return json.add("pid", process.pid).add("host", process.host).add("rank", process.rank);
}

JsonWriter start(const Origin& origin, std::string_view type) {
  JsonWriter json;
  add_identity(json.add("v", kLogVersion).add("type", type), origin.process).add("time", origin.time);
  return json;
}

JsonWriter start(const Origin& origin, std::string_view type, const SiteLabel& site) {
  JsonWriter json = start(origin, type);
  json.add("rule", name(site.rule)).add("action", name(site.outcome));
  json.add("call", site.call).add("site", site.number);
  return json;
}

void add_stack(JsonWriter& json, std::string_view key, Stack stack) {
  std::erase_if(stack, [](const Frame& frame) { return frame.inlined; });
  const auto [python, native] = by_language(stack);
  json.add_objects(key, native, [](JsonWriter& item, const Frame& frame) {
    item.add("module", frame.module).add("build_id", frame.build_id).add_hex("offset", frame.offset);
    item.add_unless_empty("function", frame.function);
    if (!frame.file.empty()) item.add("file", frame.file).add("line", frame.line);
  });
  if (!python) return;
  json.add_objects(python_key(key), *python, [](JsonWriter& item, const Frame& frame) {
    item.add("file", frame.file).add("line", frame.line).add("function", frame.function);
  });
}

JsonWriter& add_extent(JsonWriter& json, const Extent& extent) {
  return json.add("width", extent.width).add("height", extent.height).add("depth", extent.depth);
}

Address first_of(const Transfer& transfer, Side side) {
  return transfer[side].addressed() ? bounds_of(transfer[side], transfer.extent).first.saturated()
                                    : transfer[side].base;
}

void add_transfer(JsonWriter& json, const Transfer& transfer, const BothSides<std::string_view>& memory) {
  add_extent(json.open("transfer"), transfer.extent).add_if(transfer.is_fill(), "fill", true);
  for (const Side side : kSides) {
    if (side == Side::source && transfer.is_fill()) continue;
    const Endpoint& end = transfer[side];
    json.open(name(side)).add_hex("base", end.base).add_hex("first", first_of(transfer, side));
    json.add("pitch", end.pitch).add("slice_pitch", (Checked(end.pitch) * end.slice_rows).saturated());
    json.add("claimed", name(end.claim)).add("memory", memory[side]).close();
  }
  json.close();
}

void add_piece(JsonWriter& json, const Step& step) {
  add_extent(json, step.transfer.extent).add("step", step.name());
  for (const Side side : kSides) {
    const bool absent =
        step.transfer[side].claim == Claim::scratch || (side == Side::source && step.transfer.is_fill());
    if (!absent) json.add_hex(name(side), first_of(step.transfer, side));
  }
}

void add_ranges(JsonWriter& json, const std::vector<RangeNote>& ranges, const StackSource& stacks) {
  std::map<std::pair<std::string_view, StackId>, size_t> spelled_at;
  json.add_objects("ranges", ranges, [&](JsonWriter& item, const RangeNote& note) {
    const Record& record = note.record;
    item.add("kind", name(record.kind)).add_hex("address", record.address).add("size", record.size);
    item.add("state", name(record.state)).add("serial", record.serial);
    if (note.side) item.add("side", name(*note.side));
    if (record.device != kNoDevice) item.add("device", record.device);
    if (record.kind == Kind::mapping) item.add("access", name(record.access()));
    if (record.kind == Kind::pitched) item.add("pitch", record.pitch);
    if (record.kind == Kind::block) item.add_hex("stream", record.stream());
    if (note.owner_pid != 0) item.add("owner_pid", note.owner_pid);
    for (const auto& [key, id] : {std::pair("made", record.made), std::pair("ended", record.ended)}) {
      if (id == kNoStack) continue;
      const auto [earlier, is_new] = spelled_at.try_emplace({key, id}, &note - ranges.data());
      if (is_new || ranges.size() <= kFewRanges) {
        add_stack(item, key, stacks(id));
      } else {
        item.add(key, earlier->second);
      }
    }
  });
}

void add_work(JsonWriter& json, const WorkNote& work, const StackSource& stacks) {
  json.add("call", work.call).add_unless_empty("kernel", work.kernel).add_unless_empty("stream", work.stream);
  if (!work.use.empty())
    json.add("use", work.use).add_hex("address", work.bytes.begin).add("size", work.bytes.size());
  add_stack(json, "stack", stacks(work.stack));
}

void add_race(JsonWriter& json, const Race& race, const StackSource& stacks) {
  json.open("race")
      .add("learned", race.learned)
      .add("waited_us", race.waited_microseconds)
      .add("latent", race.latent);
  add_work(json.open("earlier"), race.earlier, stacks);
  add_work(json.close().open("later"), race.later, stacks);
  json.close().close();
}

void add_fault(JsonWriter& json, const FaultNote& fault, const StackSource& stacks) {
  json.open("fault").add("rests_on", fault.rests_on);
  if (fault.access) json.add("access", fault.access == Access::write ? "write" : "read");
  json.add_objects("launches", fault.launches,
                   [&](JsonWriter& item, const WorkNote& work) { add_work(item, work, stacks); });
  json.close();
}

}  // namespace

std::vector<Holding> holdings(const Table::View& table) {
  std::map<std::pair<Kind, StackId>, Holding> groups;
  table.each_live([&](const Record& record) {
    if (record.kind == Kind::external) return;
    Holding& group =
        groups.try_emplace({record.kind, record.made}, Holding{record.kind, record.made, record.address})
            .first->second;
    ++group.count;
    group.bytes += record.size;
  });
  std::vector<Holding> held;
  held.reserve(groups.size());
  for (const auto& group : groups) held.push_back(group.second);
  for (const auto& [site, lost] : table.ledger().lost_to_resets())
    held.push_back({lost.kind, lost.made, lost.address, lost.references, lost.size, true});
  std::stable_sort(held.begin(), held.end(),
                   [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
  return held;
}

std::string identity_members(const ProcessInfo& process) {
  JsonWriter json;
  const std::string object = add_identity(json, process).finish();
  return object.substr(1, object.rfind('}') - 1);
}

std::string process_record(const Origin& origin, std::string_view version, Mode mode) {
  JsonWriter json = start(origin, "process");
  return json.add("version", version).add("mode", name(mode)).add("program", origin.process.program).finish();
}

std::string first_finding_record(const Origin& origin, const SiteLabel& site, const Finding& finding,
                                 const StackSource& stacks) {
  JsonWriter json = start(origin, "finding", site);
  json.add_unless_empty("runtime_call", finding.runtime_call).add("message", finding.message);
  json.add("result", finding.result)
      .add_hex("address", finding.address)
      .add_unless_empty("kernel", finding.kernel);
  if (finding.race) add_race(json, *finding.race, stacks);
  if (finding.fault) add_fault(json, *finding.fault, stacks);
  if (finding.transfer) add_transfer(json, *finding.transfer, finding.memory);
  if (finding.piece_count != 0)
    json.add_objects("pieces", finding.pieces, add_piece).add("piece_count", finding.piece_count);
  add_ranges(json, finding.ranges, stacks);
  if (finding.ranges_omitted != 0) json.add("ranges_omitted", finding.ranges_omitted);
  if (const auto& failure = finding.earlier_failure) {
    json.open("earlier_failure").add("call", failure->call).add("result", failure->status);
    add_stack(json, "stack", stacks(failure->stack));
    json.close();
  }
  add_stack(json, "stack", stacks(finding.stack));
  return json.finish();
}

std::string later_finding_record(const Origin& origin, const SiteLabel& site) {
  return start(origin, "finding", site).finish();
}

std::string repeats_record(const Origin& origin, const SiteLabel& site, uint64_t count) {
  return start(origin, "repeats", site).add("count", count).finish();
}

std::string memory_record(const Origin& origin, const ShortageLabel& site, const Shortage& shortage,
                          const Usage& usage) {
  JsonWriter json = start(origin, "memory");
  add_shortage(json.add("site", site.number).add("count", site.count), shortage, add_stack);
  add_usage(json, usage, add_stack);
  return json.finish();
}

std::string memory_repeats_record(const Origin& origin, const ShortageLabel& site) {
  return start(origin, "memory").add("site", site.number).add("count", site.count).finish();
}

std::string warning_record(const Origin& origin, std::string_view message) {
  return start(origin, "warning").add("message", message).finish();
}

std::string summary_record(const Origin& origin, const CallCounts& calls, const FindingCounts& findings,
                           const std::vector<Holding>& held, const Usage& usage,
                           const std::vector<std::string>& notes, const StackSource& stacks) {
  JsonWriter json = start(origin, "summary");
  json.add("copies", calls.copies).add("fills", calls.fills);
  json.add("allocations", calls.allocations).add("frees", calls.frees);
  if (calls.blocks != 0) json.add("blocks", calls.blocks);
  if (!notes.empty()) json.add("notes", notes);
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) json.add(kOutcomeNames[i], findings.by_outcome[i]);
  json.add("suppressed", findings.suppressed);
  json.add_if(calls.waited_microseconds != 0, "waited_us", calls.waited_microseconds);
  if (calls.audit)
    json.open("audit").add("seen", calls.audit->seen).add("bypassed", calls.audit->bypassed).close();

  uint64_t count = 0;
  Size bytes = 0;
  for (const Holding& group : held) {
    if (!is_memory(group.kind)) continue;
    count += group.count;
    bytes += group.bytes;
  }
  json.add("held_count", count).add("held_bytes", bytes);
  const auto largest = std::span(held).first(std::min(held.size(), kMostHoldings));
  json.add_objects("held", largest, [&](JsonWriter& item, const Holding& group) {
    item.add("kind", name(group.kind))
        .add("count", group.count)
        .add("bytes", group.bytes)
        .add_if(group.reset, "reset", true);
    add_stack(item.add_hex("address", group.address), "made", stacks(group.made));
  });
  add_usage(json, usage, add_stack);
  return json.finish();
}

}  // namespace memguard
