#include "analysis/logs/records.h"

#include <algorithm>

namespace memguard::logs {

void Totals::add(const Totals& other) {
  for (const auto& [key, field] : kTotalsKeys) this->*field = capped_sum(this->*field, other.*field);
}

uint64_t span(const Shape& shape, uint64_t pitch, uint64_t slice_pitch) {
  if (shape.width == 0 || shape.height == 0 || shape.depth == 0) return 0;
  return capped_sum(
      capped_sum(capped_product(shape.depth - 1, slice_pitch), capped_product(shape.height - 1, pitch)),
      shape.width);
}

bool names_byte(const Shape& shape, const End& end, uint64_t byte) {
  if (end.memory == "array" || byte < end.first) return false;
  uint64_t offset = byte - end.first;
  if (offset >= span(shape, end.pitch, end.slice_pitch)) return false;
  if (end.slice_pitch != 0) offset -= std::min(offset / end.slice_pitch, shape.depth - 1) * end.slice_pitch;
  if (end.pitch != 0) offset -= std::min(offset / end.pitch, shape.height - 1) * end.pitch;
  return offset < shape.width;
}

}  // namespace memguard::logs
