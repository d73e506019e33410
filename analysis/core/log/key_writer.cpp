#include "analysis/core/log/key_writer.h"

#include "analysis/core/log/format.h"

namespace memguard::logs {

void KeyWriter::add(const Frame& frame) {
  each_key(frame, *this);
  if (document_ == Document::log || frame.module.empty()) return;
  json_.add_unless_empty("name", function_text(frame)).add_if(frame.inlined, "inlined", true);
  json_.add("binary", frame.resolution == Resolution::kBinary    ? "found"
                      : frame.resolution == Resolution::kChanged ? "changed"
                                                                 : "missing");
}

void KeyWriter::operator()(std::string_view key, const Stack& stack, Form form) {
  if (stack.empty() && (form == Form::if_set || form == Form::located_if_set)) return;
  const auto [python, native] = by_language(stack);
  json_.open_list(key);
  for (const Frame& frame : native) {
    // A reader finds those again from the frame that they were inlined into.
    if (document_ == Document::report || !frame.inlined) (*this)({}, frame);
  }
  json_.close();
  (*this)(python_key(key), python);
  if (document_ == Document::log || stack.empty() || (form != Form::located && form != Form::located_if_set))
    return;
  (*this)("location", *own_frame(stack));
  json_.add_unless_empty("runtime_call", call_written(stack));
}

}  // namespace memguard::logs
