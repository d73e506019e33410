#include "analysis/core/log/schema.h"

#include "analysis/core/text/text.h"

#include <algorithm>

namespace memguard::logs {

Range range_of(const Record& record) {
  Range range{std::string(name(record.kind)), record.address, record.size, std::string(name(record.state)),
              record.serial};
  if (record.device != kNoDevice) range.device = record.device;
  if (record.kind == Kind::mapping) range.access = name(record.access());
  if (record.kind == Kind::pitched) range.pitch = record.pitch;
  if (record.kind == Kind::block) range.stream = record.stream();
  return range;
}

std::span<const Work> Calls::fitting() const {
  return fault ? std::span(fault->launches).first(fault->fitting) : std::span<const Work>();
}

std::vector<Stack*> Calls::stacks() {
  std::vector<Stack*> all = {&stack};
  if (race) all.insert(all.end(), {&race->earlier.stack, &race->later.stack});
  if (!fault) return all;
  for (Work& launch : fault->launches) all.push_back(&launch.stack);
  return all;
}

std::string Held::line_key() const {
  std::string key = concat(kind, reset ? " reset " : " ");
  if (const Frame* frame = own_frame(made); frame != nullptr && !frame->file.empty())
    return concat(key, frame->file, ':', frame->line, ' ', frame->line == 0 ? frame->function : "");
  for (const Frame& frame : made) append(key, frame.module, '+', frame.offset, ' ');
  return key;
}

void Held::add(const Held& other) {
  count = capped_sum(count, other.count);
  bytes = capped_sum(bytes, other.bytes);
  pool = pool || other.pool;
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
