// The SARIF 2.1.0 report, for code scanning.
#include <algorithm>
#include <cstdlib>

#include "analysis/rules.h"
#include "analysis/text.h"
#include "tools/command/json.h"
#include "tools/command/report.h"
#include "tools/command/wording.h"

namespace memguard::command {
namespace {

std::string percent_encoded(std::string_view path) {
  std::string uri;
  for (const unsigned char letter : path) {
    const bool plain = std::isalnum(letter) != 0 ||
                       std::string_view("/-._~").find(static_cast<char>(letter)) != std::string_view::npos;
    uri += plain ? std::string(1, static_cast<char>(letter))
                 : concat('%', "0123456789ABCDEF"[letter / 16], "0123456789ABCDEF"[letter % 16]);
  }
  return uri;
}

// In a SARIF message, brackets make a link and braces a placeholder.
Json sarif_message(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == '\\') escaped += '\\';
    if (letter == '{' || letter == '}') escaped += letter;
    escaped += letter;
  }
  return {{"text", escaped}};
}

class SarifWriter {
 public:
  explicit SarifWriter(const std::string& source_root) {
    const std::unique_ptr<char, void (*)(void*)> real(realpath(source_root.c_str(), nullptr), std::free);
    root_ = real ? real.get() : source_root;
    if (!root_.starts_with('/'))
      throw Error(concat("--source-root: ", source_root, " is neither a folder here nor a full path."));
    if (!root_.ends_with('/')) root_ += '/';
  }

  Json run(const Report& report) const {
    Json run;
    run["tool"]["driver"] = {
        {"name", "memguard"}, {"version", MEMGUARD_VERSION}, {"rules", list(all_rules(), rule)}};
    run["originalUriBaseIds"]["SRCROOT"]["uri"] = "file://" + percent_encoded(root_);
    Json invocation;
    invocation["executionSuccessful"] =
        std::ranges::all_of(report.inputs, &std::string::empty, &logs::Input::error);
    invocation["toolExecutionNotifications"] = list(report.notes, [](const std::string& note) {
      return Json{{"level", "note"}, {"message", sarif_message(note)}};
    });
    run["invocations"].push_back(std::move(invocation));
    run["results"] =
        list(report.summary.sites, [&](const logs::Site& site) { return result(report.summary, site); });
    return run;
  }

 private:
  static Json rule(const RuleInfo& rule) {
    Json json;
    json["id"] = rule.name;
    json["shortDescription"]["text"] = rule.meaning;
    json["fullDescription"]["text"] = rule.cause;
    json["help"]["text"] = concat("To fix the program, ", rule.advice, '.');
    json["defaultConfiguration"]["level"] = rule.default_action == Action::refuse ? "error" : "warning";
    return json;
  }

  Json location(const logs::Frame& frame) const {
    Json json;
    Json& physical = json["physicalLocation"];
    const std::string& path = frame.file.empty() ? frame.module : frame.file;
    if (path.starts_with('/') && !path.starts_with(root_)) {
      physical["artifactLocation"]["uri"] = "file://" + percent_encoded(path);
    } else {
      physical["artifactLocation"] = {
          {"uri", percent_encoded(path.substr(path.starts_with('/') ? root_.size() : 0))},
          {"uriBaseId", "SRCROOT"}};
    }
    if (!frame.file.empty() && frame.line != 0) physical["region"]["startLine"] = frame.line;
    if (!frame.function.empty())
      json["logicalLocations"].push_back({{"fullyQualifiedName", frame.function}, {"kind", "function"}});
    return json;
  }

  void add_stack(std::string_view title, const logs::Stack& stack, Json& result) const {
    if (stack.empty()) return;
    const auto frame_entry = [&](const logs::Frame& frame) {
      Json json = {{"location", location(frame)}};
      set_text(json, "module", frame.module);
      return json;
    };
    result["stacks"].push_back({{"message", sarif_message(title)}, {"frames", list(stack, frame_entry)}});
  }

  void add_related(std::string_view verb, const RangeGroup& group, const logs::Stack& stack,
                   Json& result) const {
    if (stack.empty()) return;
    Json related = location(*own_frame(stack));
    related["id"] = result["relatedLocations"].size();
    related["message"] = sarif_message(concat(verb, " here: ", group_text(group)));
    result["relatedLocations"].push_back(std::move(related));
  }

  Json result(const logs::Summary& summary, const logs::Site& site) const {
    Json json = {{"ruleId", site.rule}};
    const std::optional<Rule> known = rule_named(site.rule);
    if (known) json["ruleIndex"] = static_cast<size_t>(*known);
    const bool does_damage = known && info(*known).severity == Severity::corrupts_or_crashes;
    json["level"] = site.action == "refused" || (site.action != "fixed" && does_damage) ? "error" : "warning";
    std::string text =
        concat(site.action, ' ', site.rule, " in ", site.call, " (", spread_text(summary, site), ").");
    if (site.detail) append(text, '\n', joined(site.detail->message, "\n"));
    json["message"] = sarif_message(text);
    json["occurrenceCount"] = site.count;
    json["properties"] = {
        {"action", site.action}, {"call", site.call}, {"ranks", ranks_of(summary, site.processes)}};
    if (!site.detail) return json;
    if (const logs::Frame* frame = culprit(site)) json["locations"].push_back(location(*frame));
    add_stack("Python stack", site.detail->python, json);
    add_stack("Call stack", site.detail->stack, json);
    for (const RangeGroup& group : history(site.detail->ranges)) {
      add_related(made_verb(group.first->kind), group, group.first->made, json);
      add_related(ended_verb(*group.first), group, group.first->ended, json);
    }
    return json;
  }

  std::string root_;
};

}  // namespace

std::string sarif_report(const Report& report, const std::string& source_root) {
  Json json = {{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"}, {"version", "2.1.0"}};
  json["runs"].push_back(SarifWriter(source_root).run(report));
  return dumped(json);
}

}  // namespace memguard::command
