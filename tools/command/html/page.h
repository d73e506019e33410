// One page with no script and nothing to fetch, so that it can be mailed, archived and trusted.
#pragma once

#include "analysis/core/text/json.h"
#include "tools/command/report/report.h"

namespace memguard::command {

void html_report(Report& report, const TextSink& sink);

}  // namespace memguard::command
