// Writes one JSON object from start to end, for logs and for reports.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "analysis/core/text/text.h"

namespace memguard {

// Takes a long text in pieces.
using TextSink = std::function<void(std::string_view)>;

class JsonWriter {
 public:
  // The object is one line, which finish() gives.
  JsonWriter() { begin('{', '}'); }
  // The object is indented, and goes to `sink` as it grows.
  explicit JsonWriter(TextSink sink) : sink_(std::move(sink)) { begin('{', '}'); }

  // Takes a text, a number, a truth value, or a range of those. An absent value is left out.
  template <class Value>
  JsonWriter& add(std::string_view key, const Value& value) {
    start_item(key);
    if constexpr (std::convertible_to<Value, std::string_view>) {
      append_json_string(text_, value);
    } else if constexpr (std::same_as<Value, bool>) {
      text_ += value ? "true" : "false";
    } else if constexpr (std::integral<Value>) {
      text_ += std::to_string(value);
    } else {
      begin('[', ']');
      for (const auto& item : value) add({}, item);
      close();
    }
    return *this;
  }
  template <class Value>
  JsonWriter& add(std::string_view key, const std::optional<Value>& value) {
    return value ? add(key, *value) : *this;
  }
  template <class Value>
  JsonWriter& add_if(bool wanted, std::string_view key, const Value& value) {
    return wanted ? add(key, value) : *this;
  }
  JsonWriter& add_unless_empty(std::string_view key, std::string_view text) {
    return add_if(!text.empty(), key, text);
  }
  JsonWriter& add_hex(std::string_view key, std::optional<uint64_t> value) {
    return value ? add(key, hex_text(*value)) : *this;
  }
  // A list with an object for each item, whose members `add_members(writer, item)` adds.
  template <class Items, class AddMembers>
  JsonWriter& add_objects(std::string_view key, const Items& items, AddMembers add_members) {
    open_list(key);
    for (const auto& item : items) {
      add_members(open(), item);
      close();
    }
    return close();
  }

  // What follows belongs to the new object or list, until close(). Items of a list have no key.
  JsonWriter& open(std::string_view key = {}) { return start_item(key).begin('{', '}'); }
  JsonWriter& open_list(std::string_view key) { return start_item(key).begin('[', ']'); }
  JsonWriter& close();
  // Closes all that is open, and ends the line.
  std::string finish();

 private:
  JsonWriter& start_item(std::string_view key);
  JsonWriter& begin(char opener, char closer);
  void break_line();

  TextSink sink_;
  std::string text_;
  std::string closers_;
  bool empty_ = true;  // whether the innermost object or list is
};

}  // namespace memguard
