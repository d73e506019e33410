#include "analysis/logs/parser.h"

#include <simdjson.h>

#include <cmath>
#include <utility>

#include "analysis/core/log/format.h"
#include "analysis/core/text/text.h"
#include "analysis/logs/lines.h"

namespace memguard::logs {
namespace {

static_assert(kLinePadding >= simdjson::SIMDJSON_PADDING);

using Element = simdjson::dom::element;
using Object = simdjson::dom::object;

template <typename T, typename V>
std::optional<T> as(const V& value) {
  T result{};
  if (value.get(result) != simdjson::SUCCESS) return std::nullopt;
  return result;
}

// Addresses are hex strings. Tools that rewrite JSON also turn 5 into 5.0 or "5".
std::optional<uint64_t> number(Element value) {
  if (const auto whole = as<uint64_t>(value)) return whole;
  if (const auto real = as<double>(value)) {
    if (*real < 0 || *real >= 0x1p64 || std::floor(*real) != *real) return std::nullopt;
    return static_cast<uint64_t>(*real);
  }
  const std::string_view digits = as<std::string_view>(value).value_or("");
  return digits.starts_with("0x") || digits.starts_with("0X") ? parse_number(digits.substr(2), 16)
                                                              : parse_number(digits);
}

// These make a value consistent, whatever the record held.
void complete(auto&) {}

void complete(End& end) {
  if (end.first == 0) end.first = end.base;
}

void complete(Transfer& transfer) { transfer.fill = !transfer.source; }

void complete(Timeline& timeline) {
  for (Timeline::Sample& sample : timeline.samples)
    sample.by_site.resize(std::min(sample.by_site.size(), timeline.sites.size()));
}

// Older releases say only whether a kernel is named.
void complete(Calls& calls) {
  if (!calls.fault) return;
  Fault& fault = *calls.fault;
  fault.fitting = std::min<uint64_t>(calls.kernel.empty() ? fault.fitting : 1, fault.launches.size());
}

void complete(Detail& detail) {
  complete(detail.calls());
  detail.piece_count = std::max<uint64_t>(detail.piece_count, detail.pieces.size());
  size_t shared_bytes = 0;
  for (size_t i = 0; i < detail.ranges.size(); ++i) {
    for (const auto& [stack, like] :
         {std::pair(&Range::made, &Range::made_like), std::pair(&Range::ended, &Range::ended_like)}) {
      const std::optional<uint64_t> index = std::exchange(detail.ranges[i].*like, std::nullopt);
      if (!index || *index >= i) continue;
      const Stack& shared = detail.ranges[*index].*stack;
      for (const Frame& frame : shared) {
        shared_bytes += sizeof frame + frame.module.size() + frame.build_id.size() + frame.function.size() +
                        frame.file.size();
      }
      if (shared_bytes <= kMaxSharedStackBytes) detail.ranges[i].*stack = shared;
    }
  }
}

// Fills a value from an object. A member that is absent, or of the wrong type, leaves its field as it is.
class KeyReader {
 public:
  // False if `json` is no such value.
  template <class Value>
  static bool read(Element json, Value& value) {
    if constexpr (std::same_as<Value, uint64_t>) {
      return take(number(json), value);
    } else if constexpr (std::integral<Value>) {
      return take(as<Value>(json), value);
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      return take(as<std::string_view>(json), value);
    } else if constexpr (requires { value.has_value(); }) {
      if (!read(json, value.emplace())) value.reset();
      return value.has_value();
    } else if constexpr (std::ranges::range<Value>) {
      return read_list(json, value, kMaxItems);
    } else {
      const std::optional<Object> object = as<Object>(json);
      if (!object) return false;
      KeyReader reader(*object);
      each_key(value, reader);
      if constexpr (std::same_as<Value, Detail>)
        value.ranges_omitted = capped_sum(value.ranges_omitted, reader.ranges_dropped_);
      complete(value);
      return !reader.lacks_required_;
    }
  }

  template <class Value>
  void operator()(std::string_view key, Value& value, Form form = Form::plain) {
    const std::optional<Element> member = as<Element>(object_[key]);
    if (!(member && read(*member, value)) && form == Form::required) lacks_required_ = true;
    if constexpr (std::same_as<Value, std::vector<Range>>) {
      if (!value.empty()) ranges_dropped_ = member->get_array().size() - value.size();
    }
  }

  void operator()(std::string_view key, Stack& stack, Form = Form::plain) {
    // An empty list is that of a thread without Python frames.
    const std::optional<Element> python = as<Element>(object_[python_key(key)]);
    if (python && read_list(*python, stack, kMaxFrames) && stack.empty())
      stack.push_back({.file = std::string(kNoPythonFrames)});
    if (const auto native = as<Element>(object_[key])) read_list(*native, stack, stack.size() + kMaxFrames);
  }

 private:
  explicit KeyReader(Object object) : object_(object) {}

  static bool take(const auto& found, auto& value) {
    if (found) value = *found;
    return found.has_value();
  }

  // Appends until there are `limit` items.
  template <class Item>
  static bool read_list(Element json, std::vector<Item>& items, size_t limit) {
    if constexpr (std::same_as<Item, std::string>) {
      if (json.is_string()) return read(json, items.emplace_back());
    }
    const auto list = as<simdjson::dom::array>(json);
    if (!list) return false;
    items.reserve(std::min(items.size() + list->size(), limit));
    for (const Element item : *list) {
      if (items.size() == limit) break;
      read(item, items.emplace_back());
    }
    return true;
  }

  Object object_;
  bool lacks_required_ = false;
  size_t ranges_dropped_ = 0;
};

}  // namespace

struct RecordParser::Json {
  simdjson::dom::parser parser;
  Element root;
};

RecordParser::RecordParser() : parsed_(std::make_unique<Json>()) {
  // The parser's depth counts the document too. Its capacity grows by itself.
  if (parsed_->parser.allocate(4096, kMaxNesting + 1) != simdjson::SUCCESS) throw std::bad_alloc();
}
RecordParser::~RecordParser() = default;

template <class Part>
Part RecordParser::read() const {
  Part part;
  KeyReader::read(parsed_->root, part);
  return part;
}
template ProcessStart RecordParser::read() const;
template OwnTrouble RecordParser::read() const;
template Calls RecordParser::read() const;
template Detail RecordParser::read() const;
template Shortage RecordParser::read() const;
template Usage RecordParser::read() const;
template ProcessEnd RecordParser::read() const;

Parsed RecordParser::parse(std::string_view json) {
  json_ = json;
  auto error = parsed_->parser.parse(json.data(), json.size(), false).get(parsed_->root);
  // An editor may have saved a path in another encoding. That should not cost the record.
  if (error == simdjson::UTF8_ERROR) error = parsed_->parser.parse(valid_utf8(json)).get(parsed_->root);
  if (error == simdjson::DEPTH_ERROR) return Parsed::kTooDeep;
  if (error != simdjson::SUCCESS) return Parsed::kBroken;
  header_ = read<Header>();
  if (header_.version == 0 || header_.type.empty()) return Parsed::kForeign;
  if (header_.version > kLogVersion) return Parsed::kNewer;
  const bool needs_rule = header_.type == "finding" || header_.type == "repeats";
  return needs_rule && (header_.label.rule.empty() || header_.label.action.empty()) ? Parsed::kBroken
                                                                                    : Parsed::kRecord;
}

bool RecordParser::has_detail() const {
  return as<Element>(parsed_->root["stack"]) || as<Element>(parsed_->root["message"]);
}

}  // namespace memguard::logs
