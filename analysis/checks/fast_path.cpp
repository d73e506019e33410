#include "analysis/checks/fast_path.h"

namespace memguard {

uint32_t RangeCache::refill(const Table& table, Range span) {
  Line* place = nullptr;
  for (Line& line : lines_) {
    if (span.begin - line.begin < line.size) place = &(line = {});
  }
  const RangeIndex::Sighting seen = table.sight(span.begin);
  const Table::Entry& entry = seen.entry;
  if (entry.flags == 0) return 0;
  if (place == nullptr) place = &lines_[victim_++ % lines_.size()];
  *place = {entry.range.begin, entry.range.size(), seen.stamp, seen.stamp_value, entry.flags};
  return span.end <= entry.range.end || (entry.flags & flag::kPageable) != 0 ? entry.flags : 0;
}

}  // namespace memguard
