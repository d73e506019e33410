#include "analysis/logs/records.h"

#include <algorithm>

namespace memguard::logs {

std::vector<Stack*> Detail::work_stacks() {
  std::vector<Stack*> stacks;
  if (race) stacks = {&race->earlier.stack, &race->later.stack};
  if (!fault) return stacks;
  for (Work& launch : fault->launches) stacks.push_back(&launch.stack);
  return stacks;
}

void Totals::add(const Totals& other) {
  for (const auto& [key, field] : kTotalsKeys) this->*field = capped_sum(this->*field, other.*field);
}

uint64_t span(const Extent& shape, uint64_t pitch, uint64_t slice_pitch) {
  if (shape.empty()) return 0;
  return (Checked(shape.depth - 1) * slice_pitch + Checked(shape.height - 1) * pitch + shape.width)
      .saturated();
}

bool names_byte(const Extent& shape, const End& end, uint64_t byte) {
  if (end.memory == "array" || byte < end.first) return false;
  uint64_t offset = byte - end.first;
  if (offset >= span(shape, end.pitch, end.slice_pitch)) return false;
  if (end.slice_pitch != 0) offset -= std::min(offset / end.slice_pitch, shape.depth - 1) * end.slice_pitch;
  if (end.pitch != 0) offset -= std::min(offset / end.pitch, shape.height - 1) * end.pitch;
  return offset < shape.width;
}

}  // namespace memguard::logs
