#include "analysis/explain/message.h"

#include <algorithm>

#include "analysis/text.h"

namespace memguard {
namespace {

struct Row {
  std::string label;
  std::string function;
  std::string place;
};

// Parameter lists and template arguments would push the place off the screen.
std::string short_function(std::string_view function) {
  constexpr std::string_view kUnnamed = "(anonymous namespace)::";
  constexpr std::string_view kConst = ") const";
  std::string text;
  int depth = 0;
  for (size_t i = 0; i < function.size(); ++i) {
    if (function.substr(i).starts_with(kUnnamed)) {
      i += kUnnamed.size() - 1;
    } else if (function.substr(i).starts_with(kConst)) {
      i += kConst.size() - 1, --depth;
    } else if (function.substr(i).starts_with(" [clone")) {
      break;
    } else if (function[i] == '(' || function[i] == '<') {
      ++depth;
    } else if (function[i] == ')' || function[i] == '>') {
      --depth;
    } else if (depth == 0) {
      text += function[i];
    }
  }
  return depth == 0 && !text.empty() ? text : std::string(function);
}

Row row_for(std::string_view label, const Stack& stack) {
  const auto own = std::find_if(stack.begin(), stack.end(), is_users);
  const Frame& frame = own != stack.end() ? *own : stack.front();
  std::string place = frame.file.empty()
                          ? std::string(file_name(frame.module)) + '+' + hex_text(frame.offset)
                          : std::string(file_name(frame.file)) + ':' + std::to_string(frame.line);
  return {std::string(label), short_function(frame.function), std::move(place)};
}

}  // namespace

std::string message_text(const Finding& finding, int pid, std::optional<int> rank,
                         const StackSource& stacks) {
  std::string text = "memguard: ";
  text.append(name(finding.outcome))
      .append(" ")
      .append(name(finding.rule))
      .append(" in ")
      .append(printable(finding.call));
  if (!finding.runtime_call.empty() && finding.runtime_call != finding.call)
    text += ", from " + printable(finding.runtime_call);
  text += " (pid " + std::to_string(pid) + (rank ? ", rank " + std::to_string(*rank) : "") + ")\n";
  for (const std::string& line : finding.message) text += "  " + printable(line) + '\n';

  std::vector<Row> rows;
  const auto add = [&](std::string_view label, StackId id) {
    const Stack stack = with_inlined(stacks(id));
    if (!stack.empty()) rows.push_back(row_for(label, stack));
  };
  add("called at", finding.stack);
  if (!finding.python.empty()) {
    const PythonFrame& frame = finding.python.front();
    rows.push_back({"in Python", frame.function, frame.file + ':' + std::to_string(frame.line)});
  }
  for (const Citation& citation : finding.citations) add(citation.label, citation.stack);

  size_t label_width = 0;
  size_t function_width = 0;
  for (const Row& row : rows) {
    label_width = std::max(label_width, row.label.size());
    function_width = std::max(function_width, row.function.size());
  }
  for (Row& row : rows) {
    row.label.resize(label_width + 2, ' ');
    if (function_width != 0) row.function.resize(function_width + 2, ' ');
    text += "  " + printable(row.label + row.function + row.place) + '\n';
  }
  return text;
}

}  // namespace memguard
