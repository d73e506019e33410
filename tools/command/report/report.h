// The logs of a job, with their stacks resolved on request.
#pragma once

#include <string>
#include <vector>

#include "analysis/logs/reader.h"
#include "analysis/logs/summary.h"
#include "tools/command/report/symbolizer.h"

namespace memguard::command {

// What the formats write from. They take one site's detail at a time, and pass their text on as it grows.
struct Report {
  logs::Summary summary;
  std::vector<logs::Input> inputs;
  Symbolizer symbolizer;

  // Resolves the summary's own stacks. Those of sites wait until they are asked for.
  void resolve_ranges();
  // With its stacks resolved.
  std::optional<logs::Detail> detail(const logs::Site& site);
  logs::Calls calls(const logs::Site& site);
  Shortage shortage(const logs::Failures& failures);
  Usage usage(size_t process);
  // What a reader should know about the logs, and about the binaries of the sites that were asked for so far.
  std::vector<std::string> notes() const;
};

}  // namespace memguard::command
