// The wording for work that nothing orders.
#pragma once

#include "analysis/explain/finding.h"
#include "analysis/order/schedule.h"

namespace memguard {

void explain_race(Finding& finding, const Table::View& table, const Hazard& hazard);
// In the terms of the user's language; empty where the rule's own advice does.
std::string_view advice_for(const Hazard& hazard);

}  // namespace memguard
