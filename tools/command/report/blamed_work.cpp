#include "tools/command/report/blamed_work.h"

#include "analysis/core/text/text.h"

namespace memguard::command {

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

std::vector<OtherWork> other_work(const logs::Detail& detail) {
  std::vector<OtherWork> others;
  const auto add = [&](std::string_view label, std::string_view role, const logs::Work& work) {
    if (!work.stack.empty()) others.push_back({label, role, work});
  };
  if (detail.race) add("queued at", "the earlier work was queued here", detail.race->earlier);
  if (!detail.fault) return others;
  for (const logs::Work& launch : detail.fault->launches) {
    if (!detail.kernel.empty()) {
      add("launched at", "the likely kernel was launched here", launch);
      break;
    }
    add("in flight from", "a kernel in flight was launched here", launch);
  }
  return others;
}

}  // namespace memguard::command
