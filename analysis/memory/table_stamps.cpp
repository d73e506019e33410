// How a table's ranges get their stamps and their blocks.
#include "analysis/memory/table.h"

namespace memguard {
namespace {

// Of an import, a registration and a pitched allocation, the checks want to see every use.
bool is_accessible(const Record& record) {
  return record.access() == Access::write && record.kind != Kind::import &&
         record.kind != Kind::registration && record.kind != Kind::reservation && !record.padded();
}

}  // namespace

// A paged cache passes its base to kernels, whichever of its pages are mapped.
Stamp* Table::stamp_of_range(Address address) const {
  RecordId id = live_at(address);
  if ((id == kNoRecord || records_[id].kind == Kind::mapping) && View(*this, {}).is_partly_mapped(address))
    id = reservation_at(address);
  if (id == kNoRecord) return nullptr;
  if (id >= range_stamps_.size()) range_stamps_.resize(records_.last() + 1);
  if (range_stamps_[id] != nullptr) return range_stamps_[id];
  const Record& record = records_[id];
  Stamp& stamp = stamps_.take();
  const auto flag_if = [](bool holds, uint16_t flag) { return holds ? flag : 0; };
  stamp.begin = record.address;
  stamp.end = record.range().end;
  stamp.serial = record.serial;
  stamp.flags = Stamp::kLive | flag_if(is_host(record.kind), Stamp::kHost) |
                flag_if(record.kind == Kind::pinned, Stamp::kPinned) |
                flag_if(!is_device_memory(record) && !is_host(record.kind) && record.kind != Kind::external,
                        Stamp::kManaged) |
                flag_if(record.kind != Kind::mapping && is_accessible(record), Stamp::kAccessible);
  return range_stamps_[id] = &stamp;
}

void Table::drop_stamp(RecordId id) {
  if (id >= range_stamps_.size() || range_stamps_[id] == nullptr) return;
  Stamp& stamp = *std::exchange(range_stamps_[id], nullptr);
  if (stamp.has(Stamp::kPool)) blocks_.clear(stamp.range());
  blocks_.forget_pool(stamp);
  stamps_.give_back(stamp);
}

Stamp* Table::find_stamp(Address address) const {
  if (!may_hold(address)) return nullptr;
  if (Stamp* stamp = stamps_.around(address)) return stamp;
  if ((sight(address).entry.flags & flag::kPageable) != 0) return nullptr;
  const std::lock_guard lock(mutex_);
  Stamp* stamp = stamp_of_range(address);
  if (stamp == nullptr) return nullptr;
  if (Stamp* block = stamp->has(Stamp::kPool) ? blocks_.live_at(address) : nullptr) stamp = block;
  if (!stamp->has(Stamp::kPool)) stamps_.remember(address, *stamp);
  return stamp;
}

bool Table::blocks_clear(Range span) const {
  const Stamp* stamp = stamp_at(span.begin);
  if (stamp == nullptr ||
      (!stamp->has(Stamp::kPool) && (!stamp->has(Stamp::kBlock) || span.end <= stamp->end)))
    return true;
  const std::optional<Record> block = view().block_at(span.begin);
  return !block || block->has(trait::kUnjudged) || (block->live() && span.end <= block->range().end);
}

void Table::end_block(Address address, StackId stack) {
  const std::lock_guard lock(mutex_);
  blocks_.end(address, stack);
}

bool Table::make_block(const NewBlock& block) {
  const std::lock_guard lock(mutex_);
  if (blocks_.make_again(block, next_serial())) return true;
  const Range range = Range::of(block.address, std::max<Size>(block.size, 1));
  const RangeIndex::Cursor first = index_.seek(range.begin);
  // Only mappings may share a block.
  Address reached = range.begin;
  uint32_t common_flags = ~0U;
  bool accessible = true;
  for (RangeIndex::Cursor cursor = first; cursor && reached < range.end; cursor.advance()) {
    const Entry entry = *cursor;
    const uint32_t wanted = reached == range.begin ? flag::kLive : flag::kLive | flag::kMapping;
    if (entry.range.begin > reached || (common_flags & entry.flags & wanted) != wanted) break;
    common_flags &= entry.flags;
    accessible = accessible && is_accessible(records_[entry.record]);
    reached = entry.range.end;
  }
  if (reached < range.end) {
    // Its owner will use these bytes, whoever had them before.
    if (reached != range.begin) blocks_.clear({range.begin, reached});
    return false;
  }

  for (RangeIndex::Cursor cursor = first;
       (common_flags & flag::kPool) == 0 && cursor && (*cursor).range.begin < range.end; cursor.advance()) {
    const Entry entry = *cursor;
    records_.edit(entry.record, [&](Record& pool) { pool.traits |= trait::kPool; });
    index_.set_flags(cursor, entry.flags | flag::kPool);
  }
  Stamp& pool = *stamp_of_range(range.begin);
  pool.flags = pool.flags | Stamp::kPool;
  blocks_.make(block, ticket(), pool, records_[(*first).record], accessible);
  return true;
}

void Table::keep_for_graph(Stamp& block) {
  const std::lock_guard lock(mutex_);
  if (block.has(Stamp::kLive)) block.flags = block.flags | Stamp::kInGraph;
}

}  // namespace memguard
