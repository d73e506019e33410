#include "analysis/logs/parser.h"

#include <simdjson.h>

#include <cmath>

#include "analysis/core/log_format.h"
#include "analysis/core/text/text.h"
#include "analysis/logs/lines.h"

namespace memguard::logs {
namespace {

static_assert(kLinePadding >= simdjson::SIMDJSON_PADDING);

using Element = simdjson::dom::element;
// A value that may be absent. One of the wrong type counts as absent too.
using Value = simdjson::simdjson_result<Element>;

template <typename T, typename V>
std::optional<T> as(const V& value) {
  T result{};
  if (value.get(result) != simdjson::SUCCESS) return std::nullopt;
  return result;
}

template <typename V>
std::string_view view(const V& value) {
  return as<std::string_view>(value).value_or("");
}
std::string string(const Value& value) { return std::string(view(value)); }

// Addresses are hex strings. Tools that rewrite JSON also turn 5 into 5.0 or "5".
template <typename V>
std::optional<uint64_t> number(const V& value) {
  if (const auto whole = as<uint64_t>(value)) return whole;
  if (const auto real = as<double>(value)) {
    if (*real < 0 || *real >= 0x1p64 || std::floor(*real) != *real) return std::nullopt;
    return static_cast<uint64_t>(*real);
  }
  const std::string_view digits = view(value);
  return digits.starts_with("0x") || digits.starts_with("0X") ? parse_number(digits.substr(2), 16)
                                                              : parse_number(digits);
}

// Visits at most `limit` items of a list, and returns how many it left out.
template <typename Visit>
size_t for_each(const Value& list, size_t limit, Visit visit) {
  const auto items = as<simdjson::dom::array>(list);
  if (!items) return 0;
  size_t count = 0;
  for (const Element item : *items) {
    if (count++ < limit) visit(item);
  }
  return count - std::min(count, limit);
}

Stack read_stack(const Value& list) {
  Stack stack;
  for_each(list, kMaxFrames, [&](Element frame) {
    stack.push_back({.module = string(frame["module"]),
                     .build_id = string(frame["build_id"]),
                     .offset = number(frame["offset"]).value_or(0),
                     .function = string(frame["function"]),
                     .file = string(frame["file"]),
                     .line = number(frame["line"]).value_or(0)});
  });
  return stack;
}

Extent read_shape(Element object) {
  return {number(object["width"]).value_or(0), number(object["height"]).value_or(1),
          number(object["depth"]).value_or(1)};
}

std::optional<End> read_end(const Value& end) {
  if (!end.is_object()) return std::nullopt;
  const uint64_t base = number(end["base"]).value_or(0);
  return End{.base = base,
             .first = number(end["first"]).value_or(base),
             .pitch = number(end["pitch"]).value_or(0),
             .slice_pitch = number(end["slice_pitch"]).value_or(0),
             .claimed = string(end["claimed"]),
             .memory = string(end["memory"])};
}

// An empty list is that of a thread without Python frames.
Stack read_python_stack(const Value& list) {
  const Stack stack = read_stack(list);
  return stack.empty() && list.is_array() ? Stack{{.file = std::string(kNoPythonFrames)}} : stack;
}

template <typename Object>
Stack read_both_languages(const Object& object, std::string_view key) {
  Stack stack = read_python_stack(object[python_key(key)]);
  std::ranges::move(read_stack(object[key]), std::back_inserter(stack));
  return stack;
}

template <typename Object>
Work read_work(const Object& work) {
  return {string(work["call"]),
          string(work["kernel"]),
          string(work["stream"]),
          string(work["use"]),
          number(work["address"]),
          number(work["size"]).value_or(0),
          read_both_languages(work, "stack")};
}

std::optional<Race> read_race(const Value& race) {
  if (!race["earlier"].is_object() || !race["later"].is_object()) return std::nullopt;
  return Race{as<bool>(race["learned"]).value_or(false), number(race["waited_us"]).value_or(0),
              read_work(race["earlier"]), read_work(race["later"]), as<bool>(race["latent"]).value_or(false)};
}

std::optional<Fault> read_fault(const Value& fault) {
  if (!fault.is_object()) return std::nullopt;
  Fault found{string(fault["rests_on"]), string(fault["access"])};
  for_each(fault["launches"], kMaxRanges,
           [&](Element launch) { found.launches.push_back(read_work(launch)); });
  return found;
}

std::optional<Transfer> read_transfer(const Value& transfer) {
  const auto destination = read_end(transfer["destination"]);
  if (!destination) return std::nullopt;
  return Transfer{read_shape(transfer.value_unsafe()), read_end(transfer["source"]), *destination};
}

void read_ranges(const Value& list, Detail& detail) {
  size_t shared_bytes = 0;
  const auto stack_at = [&](Element range, std::string_view key, Stack Range::*member) {
    const auto index = as<uint64_t>(range[key]);
    if (!index || *index >= detail.ranges.size()) return read_both_languages(range, key);
    const Stack& shared = detail.ranges[*index].*member;
    for (const Frame& frame : shared) {
      shared_bytes += sizeof frame + frame.module.size() + frame.build_id.size() + frame.function.size() +
                      frame.file.size();
    }
    return shared_bytes <= kMaxSharedStackBytes ? shared : Stack{};
  };
  const size_t dropped = for_each(list, kMaxRanges, [&](Element range) {
    detail.ranges.push_back({.kind = string(range["kind"]),
                             .address = number(range["address"]).value_or(0),
                             .size = number(range["size"]).value_or(0),
                             .state = string(range["state"]),
                             .serial = number(range["serial"]).value_or(0),
                             .side = string(range["side"]),
                             .device = number(range["device"]),
                             .access = string(range["access"]),
                             .pitch = number(range["pitch"]).value_or(0),
                             .owner_pid = number(range["owner_pid"]),
                             .made = stack_at(range, "made", &Range::made),
                             .ended = stack_at(range, "ended", &Range::ended)});
  });
  detail.ranges_omitted = capped_sum(detail.ranges_omitted, dropped);
}

std::vector<Holder> read_holders(const Value& list) {
  std::vector<Holder> holders;
  for_each(list, kMaxRanges, [&](Element one) {
    holders.push_back({string(one["kind"]), number(one["device"]), number(one["count"]).value_or(0),
                       number(one["bytes"]).value_or(0), as<bool>(one["growing"]).value_or(false),
                       read_both_languages(one, "made")});
  });
  return holders;
}

void append_place(std::string_view name, uint64_t position, std::string& key) {
  key.append(name).push_back('\0');
  key.append(reinterpret_cast<const char*>(&position), sizeof position);
}

// One build may lie at another path on each host, so the path matters only without a build id.
void append_frame(std::string_view module, std::string_view build_id, uint64_t offset, std::string& key) {
  append_place(build_id.empty() ? module : build_id, offset, key);
}

template <typename Object>
void append_frames(const Object& holder, std::string& key) {
  bool in_python = false;
  for_each(holder["python"], kMaxFrames, [&](Element frame) {
    in_python = true;
    append_place(view(frame["file"]), number(frame["line"]).value_or(0), key);
  });
  bool ended = false;
  for_each(holder["stack"], kMaxFrames, [&](Element frame) {
    const std::string_view module = view(frame["module"]);
    ended = ended || (in_python && is_interpreter(module));
    if (!ended) append_frame(module, view(frame["build_id"]), number(frame["offset"]).value_or(0), key);
  });
}

}  // namespace

struct RecordParser::Document {
  simdjson::dom::parser parser;
  Element root;
};

RecordParser::RecordParser() : document_(std::make_unique<Document>()) {
  // The parser's depth counts the document too. Its capacity grows by itself.
  if (document_->parser.allocate(4096, kMaxNesting + 1) != simdjson::SUCCESS) throw std::bad_alloc();
}
RecordParser::~RecordParser() = default;

Parsed RecordParser::parse(std::string_view json) {
  json_ = json;
  auto error = document_->parser.parse(json.data(), json.size(), false).get(document_->root);
  // An editor may have saved a path in another encoding. That should not cost the record.
  if (error == simdjson::UTF8_ERROR) error = document_->parser.parse(valid_utf8(json)).get(document_->root);
  if (error == simdjson::DEPTH_ERROR) return Parsed::kTooDeep;
  if (error != simdjson::SUCCESS) return Parsed::kBroken;
  const auto record = as<simdjson::dom::object>(document_->root);
  if (!record) return Parsed::kForeign;

  header_ = {};
  for (const auto& [key, value] : *record) {
    if (key == "v") header_.version = number(value).value_or(0);
    if (key == "type") header_.type = view(value);
    if (key == "run") header_.run = view(value);
    if (key == "pid") header_.pid = number(value).value_or(0);
    if (key == "host") header_.host = view(value);
    if (key == "rank") header_.rank = number(value);
    if (key == "time") header_.time = number(value).value_or(0);
    if (key == "rule") header_.rule = view(value);
    if (key == "action") header_.action = view(value);
    if (key == "call") header_.call = view(value);
    if (key == "site") header_.site = number(value);
    if (key == "count") header_.count = number(value).value_or(0);
    if (key == "stack" || key == "message") header_.has_detail = true;
  }
  if (header_.version == 0 || header_.type.empty()) return Parsed::kForeign;
  if (header_.version > kLogVersion) return Parsed::kNewer;
  const bool needs_rule = header_.type == "finding" || header_.type == "repeats";
  return needs_rule && (header_.rule.empty() || header_.action.empty()) ? Parsed::kBroken : Parsed::kRecord;
}

std::string RecordParser::text(std::string_view key) const { return string(document_->root[key]); }

Detail RecordParser::detail() const {
  const Element root = document_->root;
  Detail detail{.stack = read_stack(root["stack"]),
                .python = read_python_stack(root["python"]),
                .runtime_call = string(root["runtime_call"]),
                .result = as<int64_t>(root["result"]),
                .address = number(root["address"]),
                .transfer = read_transfer(root["transfer"]),
                .ranges_omitted = number(root["ranges_omitted"]).value_or(0),
                .kernel = string(root["kernel"]),
                .race = read_race(root["race"]),
                .fault = read_fault(root["fault"])};
  if (root["message"].is_string()) detail.message.push_back(string(root["message"]));
  for_each(root["message"], kMaxRanges, [&](Element line) { detail.message.emplace_back(view(line)); });
  read_ranges(root["ranges"], detail);
  for_each(root["pieces"], kMaxRanges, [&](Element piece) {
    detail.pieces.push_back(
        {string(piece["step"]), read_shape(piece), number(piece["source"]), number(piece["destination"])});
  });
  detail.piece_count = std::max<uint64_t>(number(root["piece_count"]).value_or(0), detail.pieces.size());
  if (const Value failure = root["earlier_failure"]; failure.is_object()) {
    detail.earlier_failure = {string(failure["call"]), as<int64_t>(failure["result"]).value_or(0),
                              read_both_languages(failure, "stack")};
  }
  return detail;
}

Totals RecordParser::totals() const {
  Totals totals;
  for (const auto& [key, field] : kTotalsKeys) totals.*field = number(document_->root[key]).value_or(0);
  return totals;
}

std::vector<Held> RecordParser::held() const {
  std::vector<Held> groups;
  for_each(document_->root["held"], kMaxRanges, [&](Element group) {
    groups.push_back({string(group["kind"]), number(group["count"]).value_or(0),
                      number(group["bytes"]).value_or(0), number(group["address"]).value_or(0),
                      read_both_languages(group, "made"), as<bool>(group["reset"]).value_or(false)});
  });
  return groups;
}

Shortage RecordParser::shortage() const {
  const Element root = document_->root;
  Shortage found{string(root["call"]),
                 number(root["requested"]).value_or(0),
                 number(root["device"]),
                 number(root["free"]),
                 number(root["total"]),
                 number(root["held_bytes"]).value_or(0),
                 read_both_languages(root, "stack"),
                 read_holders(root["holders"])};
  for_each(root["others"], kMaxRanges, [&](Element other) {
    found.others.push_back({number(other["pid"]).value_or(0), number(other["rank"]), string(other["program"]),
                            number(other["bytes"]).value_or(0)});
  });
  return found;
}

Usage RecordParser::usage() const {
  const Element root = document_->root;
  Usage found{.timeline = {read_holders(root["timeline"]["sites"])}};
  for_each(root["peaks"], kMaxRanges, [&](Element peak) {
    found.peaks.push_back({number(peak["device"]).value_or(0), number(peak["bytes"]).value_or(0),
                           number(peak["time"]).value_or(0), read_holders(peak["holders"])});
  });
  for_each(root["timeline"]["samples"], kMaxRanges, [&](Element one) {
    Timeline::Sample sample{number(one["time"]).value_or(0), number(one["total"]).value_or(0)};
    for_each(one["bytes"], found.timeline.sites.size(),
             [&](Element bytes) { sample.by_site.push_back(number(bytes).value_or(0)); });
    found.timeline.samples.push_back(std::move(sample));
  });
  return found;
}

uint64_t RecordParser::peak() const {
  uint64_t most = 0;
  for_each(document_->root["peaks"], kMaxRanges,
           [&](Element peak) { most = std::max(most, number(peak["bytes"]).value_or(0)); });
  return most;
}

void RecordParser::append_stack_key(std::string& key) const {
  const Element root = document_->root;
  append_frames(root, key);
  // One line may race with several others, and one wait may meet the faults of several kernels.
  if (const Value earlier = root["race"]["earlier"]; earlier.is_object()) append_frames(earlier, key += '|');
  if (const Value likely = root["fault"]["launches"].at(0);
      likely.is_object() && !view(root["kernel"]).empty())
    append_frames(likely, key.append("|").append(view(root["kernel"])));
}

void append_stack_key(const Stack& stack, std::string& key) {
  for (const Frame& frame : frames_of_site(stack)) {
    is_python(frame) ? append_place(frame.file, frame.line, key)
                     : append_frame(frame.module, frame.build_id, frame.offset, key);
  }
}

}  // namespace memguard::logs
