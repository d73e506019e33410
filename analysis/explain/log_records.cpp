#include "analysis/explain/log_records.h"

#include <algorithm>
#include <map>

#include "analysis/geometry.h"
#include "analysis/log_format.h"
#include "analysis/text.h"

namespace memguard {
namespace {

constexpr size_t kMostHoldings = 64;
// Up to this many ranges each spell out their stacks.
constexpr size_t kFewRanges = 8;

class Object {
 public:
  Object& raw(std::string_view key, std::string_view json) {
    text_.append(text_.empty() ? "{\"" : ",\"").append(key).append("\":").append(json);
    return *this;
  }
  Object& text(std::string_view key, std::string_view value) { return raw(key, json_string(value)); }
  Object& hex(std::string_view key, uint64_t value) { return text(key, hex_text(value)); }
  template <class Number>
  Object& number(std::string_view key, Number value) {
    return raw(key, std::to_string(value));
  }
  std::string json() const { return text_ + '}'; }
  std::string line() const { return json() + '\n'; }

 private:
  std::string text_;
};

template <class Items, class ToJson>
std::string list(const Items& items, ToJson to_json) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() == 1 ? "" : ",").append(to_json(item));
  return text + ']';
}

Object start(const Origin& origin, std::string_view type) {
  const std::string digits = hex_text(origin.process.run).substr(2);
  Object record;
  record.number("v", kLogVersion)
      .text("type", type)
      .text("run", std::string(16 - digits.size(), '0') + digits);
  record.number("pid", origin.process.pid).text("host", origin.process.host);
  if (origin.process.rank) record.number("rank", *origin.process.rank);
  return record.number("time", origin.time);
}

Object start(const Origin& origin, std::string_view type, const SiteLabel& site) {
  return start(origin, type)
      .text("rule", name(site.rule))
      .text("action", name(site.outcome))
      .text("call", site.call)
      .number("site", site.number);
}

std::string stack_json(const Stack& stack) {
  return list(stack, [](const Frame& frame) {
    Object object;
    object.text("module", frame.module).text("build_id", frame.build_id).hex("offset", frame.offset);
    if (!frame.function.empty()) object.text("function", frame.function);
    if (!frame.file.empty()) object.text("file", frame.file).number("line", frame.line);
    return object.json();
  });
}

Object extent_object(const Extent& extent) {
  return Object().number("width", extent.width).number("height", extent.height).number("depth", extent.depth);
}

Address first_of(const Transfer& transfer, Side side) {
  return transfer[side].addressed() ? bounds_of(transfer[side], transfer.extent).first.saturated()
                                    : transfer[side].base;
}

std::string transfer_json(const Transfer& transfer, const BothSides<std::string_view>& memory) {
  Object object = extent_object(transfer.extent);
  for (const Side side : kSides) {
    const Endpoint& endpoint = transfer[side];
    if (side == Side::source && transfer.is_fill()) {
      object.raw("fill", "true");
      continue;
    }
    Object end;
    end.hex("base", endpoint.base).hex("first", first_of(transfer, side)).number("pitch", endpoint.pitch);
    end.number("slice_pitch", (Checked(endpoint.pitch) * endpoint.slice_rows).saturated());
    object.raw(name(side), end.text("claimed", name(endpoint.claim)).text("memory", memory[side]).json());
  }
  return object.json();
}

std::string piece_json(const Step& step) {
  Object object = extent_object(step.transfer.extent).text("step", step.name());
  for (const Side side : kSides) {
    const bool absent =
        step.transfer[side].claim == Claim::scratch || (side == Side::source && step.transfer.is_fill());
    if (!absent) object.hex(name(side), first_of(step.transfer, side));
  }
  return object.json();
}

std::string ranges_json(const std::vector<RangeNote>& ranges, const StackSource& stacks) {
  std::map<std::pair<std::string_view, StackId>, size_t> spelled_at;
  size_t index = 0;
  return list(ranges, [&](const RangeNote& note) {
    const Record& record = note.record;
    Object object;
    object.text("kind", name(record.kind)).hex("address", record.address).number("size", record.size);
    object.text("state", name(record.state)).number("serial", record.serial);
    if (note.side) object.text("side", name(*note.side));
    if (record.device != kNoDevice) object.number("device", record.device);
    if (record.kind == Kind::mapping) object.text("access", name(record.access()));
    if (record.kind == Kind::pitched) object.number("pitch", record.pitch);
    if (note.owner_pid != 0) object.number("owner_pid", note.owner_pid);
    const auto add_stack = [&](std::string_view key, StackId id) {
      if (id == kNoStack) return;
      const auto [earlier, is_new] = spelled_at.try_emplace({key, id}, index);
      object.raw(key, is_new || ranges.size() <= kFewRanges ? stack_json(stacks(id))
                                                            : std::to_string(earlier->second));
    };
    add_stack("made", record.made);
    add_stack("ended", record.ended);
    ++index;
    return object.json();
  });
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
  std::stable_sort(held.begin(), held.end(),
                   [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
  return held;
}

std::string process_record(const Origin& origin, std::string_view version, Mode mode) {
  return start(origin, "process")
      .text("version", version)
      .text("mode", name(mode))
      .text("program", origin.process.program)
      .line();
}

std::string first_finding_record(const Origin& origin, const SiteLabel& site, const Finding& finding,
                                 const StackSource& stacks) {
  Object record = start(origin, "finding", site);
  if (!finding.runtime_call.empty()) record.text("runtime_call", finding.runtime_call);
  record.raw("message", list(finding.message, json_string));
  if (finding.result) record.number("result", *finding.result);
  if (finding.address) record.hex("address", *finding.address);
  if (finding.transfer) record.raw("transfer", transfer_json(*finding.transfer, finding.memory));
  if (finding.piece_count != 0)
    record.raw("pieces", list(finding.pieces, piece_json)).number("piece_count", finding.piece_count);
  record.raw("ranges", ranges_json(finding.ranges, stacks));
  if (finding.ranges_omitted != 0) record.number("ranges_omitted", finding.ranges_omitted);
  if (const auto& failure = finding.earlier_failure) {
    Object object;
    object.text("call", failure->call)
        .number("result", failure->status)
        .raw("stack", stack_json(stacks(failure->stack)));
    record.raw("earlier_failure", object.json());
  }
  record.raw("stack", stack_json(stacks(finding.stack)));
  if (!finding.python.empty()) {
    record.raw("python", list(finding.python, [](const PythonFrame& frame) {
                 return Object()
                     .text("file", frame.file)
                     .number("line", frame.line)
                     .text("function", frame.function)
                     .json();
               }));
  }
  return record.line();
}

std::string later_finding_record(const Origin& origin, const SiteLabel& site) {
  return start(origin, "finding", site).line();
}

std::string repeats_record(const Origin& origin, const SiteLabel& site, uint64_t count) {
  return start(origin, "repeats", site).number("count", count).line();
}

std::string warning_record(const Origin& origin, std::string_view message) {
  return start(origin, "warning").text("message", message).line();
}

std::string summary_record(const Origin& origin, const CallCounts& calls, const FindingCounts& findings,
                           const std::vector<Holding>& held, const StackSource& stacks) {
  Object record = start(origin, "summary");
  record.number("copies", calls.copies)
      .number("fills", calls.fills)
      .number("allocations", calls.allocations)
      .number("frees", calls.frees);
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) record.number(kOutcomeNames[i], findings.by_outcome[i]);
  record.number("suppressed", findings.suppressed);
  if (const auto& audit = calls.audit)
    record.raw("audit", Object().number("seen", audit->seen).number("bypassed", audit->bypassed).json());

  uint64_t count = 0;
  Size bytes = 0;
  for (const Holding& group : held) {
    if (is_memory(group.kind)) count += group.count, bytes += group.bytes;
  }
  record.number("held_count", count).number("held_bytes", bytes);
  record.raw("held",
             list(std::span(held).first(std::min(held.size(), kMostHoldings)), [&](const Holding& group) {
               Object object;
               object.text("kind", name(group.kind))
                   .number("count", group.count)
                   .number("bytes", group.bytes)
                   .hex("address", group.address);
               return object.raw("made", stack_json(stacks(group.made))).json();
             }));
  return record.line();
}

}  // namespace memguard
