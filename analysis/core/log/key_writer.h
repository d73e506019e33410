// Writes the schema's values as JSON.
#pragma once

#include "analysis/core/log/schema.h"
#include "analysis/core/text/json.h"

namespace memguard::logs {

// A report says more of frames and stacks than a log.
enum class Document : uint8_t { log, report };

class KeyWriter {
 public:
  KeyWriter(JsonWriter& json, Document document) : json_(json), document_(document) {}

  // Adds the value's members to the object that is open.
  void add(const auto& value) { each_key(value, *this); }
  void add(const Frame& frame);

  template <class Value>
  void operator()(std::string_view key, const Value& value, Form form = Form::plain) {
    if constexpr (requires { value.has_value(); }) {
      if (value) (*this)(key, *value, form);
    } else if constexpr (std::integral<Value>) {
      if (form == Form::if_set && value == Value{}) return;
      form == Form::hex ? json_.add_hex(key, value) : json_.add(key, value);
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      json_.add_if(form != Form::if_set || !value.empty(), key, value);
    } else if constexpr (std::ranges::range<Value>) {
      if (form == Form::if_set && value.empty()) return;
      json_.open_list(key);
      for (const auto& item : value) (*this)({}, item);
      json_.close();
    } else {
      json_.open(key);
      add(value);
      json_.close();
    }
  }
  void operator()(std::string_view key, const Stack& stack, Form form = Form::plain);

 private:
  JsonWriter& json_;
  Document document_;
};

}  // namespace memguard::logs
