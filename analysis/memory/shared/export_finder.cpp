#include "analysis/memory/shared/export_finder.h"

#include <cstddef>
#include <utility>

#include "analysis/memory/shared/layout.h"

namespace memguard {
namespace {

constexpr uint64_t kRingSize = std::tuple_size_v<decltype(layout::Exports::latest)>;

bool is_export(const Record& record) {
  return record.live() && record.shared != 0 && record.kind != Kind::import && record.kind != Kind::mapping;
}

}  // namespace

std::optional<ExportFinder::Found> ExportFinder::find(uint64_t digest) {
  // Usually a known table has it already, and no other need be opened.
  for (auto& [name, known] : tables_) {
    if (!known.slot_offsets.contains(digest)) continue;
    if (std::optional<Found> found = find_in(name, known, digest)) return found;
  }
  std::map<std::string, Known> alive;
  for (const TableFile& table : list_tables()) {
    if (!table.alive) continue;
    Known& known = alive[table.name] = std::move(tables_[table.name]);
    known.pid = table.pid;
  }
  tables_ = std::move(alive);
  for (auto& [name, known] : tables_) {
    if (std::optional<Found> found = find_in(name, known, digest)) return found;
  }
  return std::nullopt;
}

std::optional<ExportFinder::Found> ExportFinder::find_in(const std::string& name, Known& known,
                                                         uint64_t digest) const {
  const TableDescriptor table(name);
  if (!table.problem().empty() || !table.owner_is_alive()) return std::nullopt;
  catch_up(name, table, known);
  const auto offset = known.slot_offsets.find(digest);
  layout::Slot slot{};
  if (offset == known.slot_offsets.end() || !table.read(offset->second, slot) ||
      slot.checksum != layout::checksum(slot.record) || !is_plausible(slot.record) ||
      !is_export(slot.record) || slot.record.handle != digest)
    return std::nullopt;
  return Found{name, known.pid, offset->second, slot.record};
}

void ExportFinder::catch_up(const std::string& name, const TableDescriptor& table, Known& known) const {
  layout::Header header{};
  if (!table.read(0, header) || header.run == own_run_ || header.version > layout::kTableVersion) return;
  const Size ring = Size{header.exports} * 8;
  const auto count_now = [&] {
    uint64_t count = 0;
    return ring != 0 && table.read(ring + offsetof(layout::Exports, count), count) ? count : 0;
  };
  const uint64_t count = count_now();
  const uint64_t seen = std::exchange(known.exports_seen, count);

  // The first version has no ring. Handles of ranges that have ended are dropped once they outnumber the
  // slots.
  bool follows = header.version != 1 && count - seen < kRingSize &&
                 known.slot_offsets.size() <= kRingSize + table.size() / sizeof(layout::Slot);
  for (uint64_t i = seen; follows && i < count; ++i) {
    layout::Exports::Entry entry{};
    follows = table.read(ring + offsetof(layout::Exports, latest) + i % kRingSize * sizeof entry, entry);
    known.slot_offsets[entry.digest] = entry.slot_offset;
  }
  if (follows && (count == seen || count_now() - seen < kRingSize)) return;

  known.slot_offsets.clear();
  try {
    const Snapshot snapshot = read_snapshot(name);
    for (size_t i = 0; i < snapshot.records.size(); ++i) {
      if (is_export(snapshot.records[i]))
        known.slot_offsets[snapshot.records[i].handle] = snapshot.slot_offsets[i];
    }
  } catch (const TableError&) {
    known.exports_seen = 0;
  }
}

}  // namespace memguard
