// `memguard report --follow`: shows each site when its first record arrives.
#pragma once

#include "analysis/logs/summary.h"
#include "tools/command/commands.h"

namespace memguard::command {

// Until a signal comes, or a pipe ends.
int follow(const ReportArguments& arguments, const std::vector<std::string>& paths, logs::Filter filter);

}  // namespace memguard::command
