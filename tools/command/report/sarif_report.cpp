// The SARIF 2.1.0 report, for code scanning.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "analysis/core/rules.h"
#include "tools/command/report/blamed_work.h"
#include "tools/command/report/formats.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

std::string percent_encoded(std::string_view path) {
  std::string uri;
  for (const unsigned char letter : path) {
    const bool plain = std::isalnum(letter) != 0 ||
                       std::string_view("/-._~").find(static_cast<char>(letter)) != std::string_view::npos;
    uri += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return uri;
}

// In a SARIF message, brackets make a link and braces a placeholder.
JsonWriter& add_message(JsonWriter& json, std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == '\\') escaped += '\\';
    if (letter == '{' || letter == '}') escaped += letter;
    escaped += letter;
  }
  return json.open("message").add("text", escaped).close();
}

void add_rule(JsonWriter& json, const RuleInfo& rule) {
  json.add("id", rule.name).open("shortDescription").add("text", rule.meaning).close();
  json.open("fullDescription").add("text", rule.cause).close();
  json.open("help").add("text", concat("To fix the program, ", rule.advice, '.')).close();
  json.open("defaultConfiguration").add("level", rule.default_action == Action::refuse ? "error" : "warning");
  json.close();
}

class SarifWriter {
 public:
  SarifWriter(const std::string& source_root, const TextSink& sink) : json_(sink) {
    std::error_code error;
    root_ = std::filesystem::canonical(source_root, error);
    if (error) root_ = source_root;
    if (!root_.starts_with('/'))
      throw Error(concat("--source-root: ", source_root, " is neither a folder here nor a full path."));
    if (!root_.ends_with('/')) root_ += '/';
  }

  void write(Report& report) {
    json_.add("$schema", "https://json.schemastore.org/sarif-2.1.0.json").add("version", "2.1.0");
    json_.open_list("runs").open();
    json_.open("tool").open("driver").add("name", "memguard").add("version", MEMGUARD_VERSION);
    json_.add_objects("rules", all_rules(), add_rule).close().close();
    json_.open("originalUriBaseIds").open("SRCROOT").add("uri", "file://" + percent_encoded(root_));
    json_.close().close();
    json_.add_objects("results", report.summary.sites, [&](JsonWriter&, const logs::Site& site) {
      add_result(report.summary, site, report.detail(site));
    });
    json_.open_list("invocations").open();
    json_.add("executionSuccessful",
              std::ranges::all_of(report.inputs, &std::string::empty, &logs::Input::error));
    json_.add_objects(
        "toolExecutionNotifications", report.notes(),
        [](JsonWriter& item, const std::string& note) { add_message(item.add("level", "note"), note); });
    json_.finish();
  }

 private:
  // Leaves the location open.
  JsonWriter& open_location(std::string_view key, const Frame& frame) {
    const std::string path = !frame.file.empty()     ? frame.file
                             : !frame.module.empty() ? frame.module
                                                     : "unknown";
    json_.open(key).open("physicalLocation").open("artifactLocation");
    if (path.starts_with('/') && !path.starts_with(root_)) {
      json_.add("uri", "file://" + percent_encoded(path));
    } else {
      json_.add("uri", percent_encoded(path.substr(path.starts_with('/') ? root_.size() : 0)));
      json_.add("uriBaseId", "SRCROOT");
    }
    json_.close();
    if (!frame.file.empty() && frame.line != 0) json_.open("region").add("startLine", frame.line).close();
    json_.close();
    const std::string name = function_text(frame);
    if (name.empty()) return json_;
    json_.open_list("logicalLocations").open();
    return json_.add("name", name)
        .add("fullyQualifiedName", frame.function)
        .add("kind", "function")
        .close()
        .close();
  }

  void add_stack(std::string_view title, const Stack& stack) {
    if (stack.empty() || stack.front().file == kNoPythonFrames) return;
    add_message(json_.open(), title).add_objects("frames", stack, [&](JsonWriter&, const Frame& frame) {
      open_location("location", frame).close().add_unless_empty("module", frame.module);
    });
    json_.close();
  }

  void add_related(const logs::Site& site, const logs::Detail& detail) {
    size_t count = 0;
    const auto add = [&](const Stack& stack, std::string_view what, const std::string& subject) {
      if (stack.empty()) return;
      if (count == 0) json_.open_list("relatedLocations");
      add_message(open_location({}, *own_frame(stack)).add("id", count++), concat(what, ": ", subject))
          .close();
    };
    if (const auto frame = source_frame(detail))
      add({*frame}, "the access inside the kernel", frame->function);
    for (const OtherWork& other : other_work(detail)) add(other.work.stack, other.role, other.text());
    if (const auto frame = assert_frame(detail))
      add({*frame}, "the assert that failed", detail.fault->assertion->condition);
    if (leading_launch(detail) != nullptr) add(detail.stack, "the error was noticed here", site.call);
    for (const RangeGroup& group : history(detail.ranges)) {
      const logs::Range& range = *group.first;
      add(range.made, concat(made_verb(range.kind), " here"), group_text(group));
      add(range.ended, concat(ended_verb(range), " here"), group_text(group));
    }
    if (count != 0) json_.close();
  }

  void add_result(const logs::Summary& summary, const logs::Site& site,
                  const std::optional<logs::Detail>& detail) {
    json_.add("ruleId", site.rule);
    const std::optional<Rule> known = rule_named(site.rule);
    if (known) json_.add("ruleIndex", static_cast<size_t>(*known));
    const bool does_damage = known && info(*known).severity == Severity::corrupts_or_crashes;
    json_.add("level",
              site.action == "refused" || (site.action != "fixed" && does_damage) ? "error" : "warning");
    std::string text = concat(site.action, ' ', site.rule, ' ', where_text(site, detail), " (",
                              spread_text(summary, site), ").");
    if (detail) append(text, '\n', joined(detail->message, "\n"));
    add_message(json_, text).add("occurrenceCount", site.count);
    json_.open("properties").add("action", site.action).add("call", site.call);
    json_.add("ranks", summary.ranks(site.processes)).close();
    // Code scanning rejects the whole file for one result without a place.
    const Frame* frame = detail ? line_to_look_at(*detail) : nullptr;
    const Frame program{.module = summary.processes[site.processes.front()].program};
    json_.open_list("locations");
    open_location({}, frame != nullptr ? *frame : program).close().close();
    if (!detail) return;
    if (frame != nullptr) {
      json_.open_list("stacks");
      if (const logs::Work* launch = leading_launch(*detail)) {
        add_stack("Python stack of the launch", python_part(launch->stack));
        add_stack("Call stack of the launch", native_part(launch->stack, true));
      }
      add_stack("Python stack", python_part(detail->stack));
      add_stack("Call stack", native_part(detail->stack, true));
      json_.close();
    }
    add_related(site, *detail);
  }

  JsonWriter json_;
  std::string root_;
};

}  // namespace

void sarif_report(Report& report, const std::string& source_root, const TextSink& sink) {
  SarifWriter(source_root, sink).write(report);
}

}  // namespace memguard::command
