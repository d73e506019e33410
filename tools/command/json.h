// What the JSON and SARIF reports share.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "analysis/logs/summary.h"

namespace memguard::command {

using Json = nlohmann::ordered_json;

// ASCII only, so that no name can steer the terminal that shows it.
inline std::string dumped(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

template <typename Items, typename Convert>
Json list(const Items& items, Convert convert) {
  Json json = Json::array();
  for (const auto& item : items) json.push_back(convert(item));
  return json;
}

inline void set_text(Json& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}

inline std::set<uint64_t> ranks_of(const logs::Summary& summary, const logs::ProcessSet& set) {
  std::set<uint64_t> ranks;
  for (const size_t index : set) {
    if (summary.processes[index].rank) ranks.insert(*summary.processes[index].rank);
  }
  return ranks;
}

}  // namespace memguard::command
