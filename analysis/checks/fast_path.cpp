#include "analysis/checks/fast_path.h"

namespace memguard {

Table::Entry RangeCache::look_up(const Table& table, Address address) {
  Line* place = nullptr;
  for (Line& line : lines_) {
    if (address - line.begin < line.size) place = &(line = {});
  }
  const RangeIndex::Sighting seen = table.sight(address);
  const Table::Entry& entry = seen.entry;
  if (entry.flags == 0) return entry;
  if (place == nullptr) place = &lines_[victim_++ % lines_.size()];
  *place = {entry.range.begin, entry.range.size(), seen.stamp, seen.stamp_value, entry.flags};
  return entry;
}

uint32_t RangeCache::refill(const Table& table, Range span) {
  const Table::Entry entry = look_up(table, span.begin);
  return span.end <= entry.range.end || (entry.flags & flag::kPageable) != 0 ? entry.flags : 0;
}

}  // namespace memguard
