#include "tools/command/report/blamed_work.h"

#include <algorithm>
#include <map>

#include "analysis/core/text/text.h"
#include "tools/command/report/phrases.h"

namespace memguard::command {
namespace {

const Frame* own_line(const Stack& stack) {
  const Frame* frame = own_frame(stack);
  return frame != nullptr && frame->file == kNoPythonFrames ? nullptr : frame;
}

// Empty if it is unknown.
std::string line_text(const logs::Work& work) {
  const Frame* frame = own_line(work.stack);
  return frame != nullptr ? place_text(*frame) : "";
}

std::string which_text(const OtherWork& other) {
  if (other.count > 1) return ", " + counted(other.count, "launch", "launches");
  return other.work.node ? concat(", node ", *other.work.node, " of a graph") : "";
}

}  // namespace

std::string work_name(const logs::Work& work) {
  if (work.kernel.empty()) return work.call;
  const std::string name = function_text({.module = "kernel", .function = work.kernel});
  return name.empty() ? work.kernel : name;
}

std::string work_text(const logs::Work& work) {
  return concat(work.kernel.empty() ? "" : "the kernel ", work_name(work), work.stream.empty() ? "" : " on ",
                work.stream);
}

bool has_extent(const logs::Work& work) {
  return work.use == "read" || work.use == "write" || work.use == "end";
}

std::string use_text(const logs::Work& work) {
  if (!work.address) return {};
  const std::string at = hex_text(*work.address);
  if (has_extent(work)) return concat(work.use, "s ", size_text(work.size), " at ", at);
  if (work.use == "pointer") return "is given " + at;
  return work.use == "output" ? concat("is given ", at, " as an output") : "uses " + at;
}

const logs::Work* leading_launch(const logs::Calls& calls) {
  const std::span<const logs::Work> fitting = calls.fitting();
  const std::string line = fitting.empty() ? "" : line_text(fitting.front());
  return !line.empty() && std::ranges::count(fitting, line, line_text) == std::ssize(fitting) ? fitting.data()
                                                                                              : nullptr;
}

const Frame* line_to_look_at(const logs::Calls& calls) {
  const logs::Work* launch = leading_launch(calls);
  return own_line(launch != nullptr ? launch->stack : calls.stack);
}

std::string suspects_text(const logs::Calls& calls) {
  const std::span<const logs::Work> fitting = calls.fitting();
  if (fitting.size() > 1) return concat("one of ", grouped(fitting.size()), " launches that fit");
  return fitting.empty() ? "" : concat(fitting[0].kernel.empty() ? "" : "the kernel ", work_name(fitting[0]));
}

std::string where_text(const logs::Site& site, const std::optional<logs::Detail>& detail) {
  if (!detail) return "in " + site.call;
  return concat("in ", suspects_text(*detail), detail->fitting().empty() ? "" : ", noticed by ", site.call,
                detail->runtime_call.empty() ? "" : ", from ", detail->runtime_call);
}

std::string_view call_label(const logs::Calls& calls) { return calls.fault ? "noticed at" : "called at"; }

std::optional<Frame> assert_frame(const logs::Calls& calls) {
  if (!calls.fault || !calls.fault->assertion || calls.fault->assertion->file.empty()) return std::nullopt;
  const logs::Assertion& failed = *calls.fault->assertion;
  // The function is given with its types, and only a frame with a module loses those.
  const std::string name = function_text(
      {.module = "kernel", .function = failed.function.substr(0, failed.function.find(" [with "))});
  return Frame{.function = name, .file = failed.file, .line = failed.line};
}

std::optional<Frame> source_frame(const logs::Calls& calls) {
  if (!calls.source || calls.source->file.empty()) return std::nullopt;
  return Frame{.function = work_name({.kernel = calls.kernel}),
               .file = calls.source->file,
               .line = calls.source->line};
}

std::string OtherWork::name() const { return work_name(work) + which_text(*this); }

std::string OtherWork::text() const { return work_text(work) + which_text(*this); }

std::vector<OtherWork> other_work(const logs::Calls& calls) {
  std::vector<OtherWork> others;
  if (calls.race && !calls.race->earlier.stack.empty())
    others.push_back({"queued at", "the earlier work was queued here", calls.race->earlier});
  if (!calls.fault) return others;
  const std::span<const logs::Work> fitting = calls.fitting();
  using Words = std::pair<std::string_view, std::string_view>;
  const auto [label, role] = fitting.empty() ? Words("in flight from", "a kernel in flight was launched here")
                             : fitting.size() == 1
                                 ? Words("launched at", "the kernel that failed was launched here")
                                 : Words("may be from", "a kernel that fits was launched here");
  std::map<std::pair<std::string_view, std::string>, size_t> indices;
  for (const logs::Work& launch : fitting.empty() ? std::span(calls.fault->launches) : fitting) {
    const auto [entry, is_new] = indices.try_emplace({launch.kernel, line_text(launch)}, others.size());
    if (is_new) others.push_back({label, role, launch, 0});
    ++others[entry->second].count;
  }
  return others;
}

}  // namespace memguard::command
