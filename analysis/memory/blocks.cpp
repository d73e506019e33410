#include "analysis/memory/blocks.h"

#include <bit>
#include <vector>

namespace memguard {
namespace {

// An entry's flags are this, a record's traits, and the low bits of its serial.
constexpr uint32_t kLive = RangeIndex::kLive;
constexpr unsigned kTraitShift = 1;
constexpr unsigned kSerialShift = 9;

constexpr bool has(uint32_t flags, uint8_t traits) { return (flags >> kTraitShift & traits) != 0; }

// An allocator that starts afresh need not end its blocks first.
bool repeats(const Record& old, const Record& block) {
  return old.range() == block.range() && !old.has(trait::kDisputed) &&
         old.has(trait::kTensor) == block.has(trait::kTensor);
}

}  // namespace

Blocks::~Blocks() {
  for (const std::atomic<Brief*>& briefs : briefs_) delete[] briefs.load();
}

// A touch that another thread makes just now is lost, which is no matter for a block that ends.
void Blocks::hide(RecordId id) {
  std::atomic<uint64_t>& mark = brief(id).mark;
  mark.store(mark.load(std::memory_order_relaxed) & ~kSighted, std::memory_order_release);
}

bool Blocks::try_sight(Address address, std::optional<BlockSighting>& sighting) const {
  if (BlockSighting found; sight_start(address, found)) {
    sighting = found;
    return true;
  }
  RangeIndex::Sighting seen;
  if (!index_.try_find(address, seen)) return false;
  const auto [range, id, flags] = seen.entry;
  if (id == kNoRecord || has(flags, trait::kDisputed)) return true;
  const uint64_t serial = brief(id).mark.load(std::memory_order_acquire) >> kMarkBits;
  if (static_cast<uint32_t>(serial << kSerialShift) >> kSerialShift != flags >> kSerialShift) return false;
  sighting = {range, serial, (flags & kLive) != 0, has(flags, trait::kTensor), has(flags, trait::kReplayed),
              id};
  return true;
}

bool Blocks::clears(Range span) const {
  if (BlockSighting found; sight_start(span.begin, found) && span.end <= found.range.end) return true;
  RangeIndex::Sighting seen;
  if (!index_.try_find(span.begin, seen)) return false;
  const auto [range, id, flags] = seen.entry;
  return id == kNoRecord || has(flags, trait::kUnjudged) || ((flags & kLive) != 0 && span.end <= range.end);
}

RecordId Blocks::new_record() {
  const RecordId id = records_.add({});
  std::atomic<Brief*>& briefs = briefs_[level_of(id)];
  if (briefs.load(std::memory_order_relaxed) == nullptr) {
    briefs = new Brief[std::bit_floor(id)];
    any_ = true;
  }
  return id;
}

void Blocks::drop(const RangeIndex::Entry& entry) {
  if ((entry.flags & kLive) == 0) --ended_;
  hide(entry.record);
  index_.erase(entry.range.begin);
  records_.discard(entry.record);
}

// Live blocks that overlap are one allocator's within another's, or an end was missed. They become one
// disputed range, until as many blocks have ended in it as were made.
void Blocks::make(const Record& block, const Record& pool) {
  if (block.size == 0) {
    ++empty_[block.address];
    return;
  }
  const Range asked = block.range();
  const Address reach = Range::of(asked.end, block.width).end;
  Range range = asked;
  uint32_t others = 0;
  RangeIndex::Entry first;  // the new block takes its record and its entry
  for (Address at = asked.begin; at < reach;) {
    const RangeIndex::Cursor cursor = index_.seek(at);
    if (!cursor) break;
    const RangeIndex::Entry old = *cursor;
    const bool live = (old.flags & kLive) != 0;
    if (old.range.begin >= (live ? asked.end : reach)) break;
    if (live && !repeats(records_[old.record], block)) {
      others += records_[old.record].references;
      range = {std::min(range.begin, old.range.begin), std::max(range.end, old.range.end)};
    }
    if (first.record == kNoRecord) {
      first = old;
      if (!live) --ended_;
    } else {
      drop(old);
    }
    at = old.range.end;
  }

  const RecordId id = first.record != kNoRecord ? first.record : new_record();
  const auto traits = static_cast<uint8_t>(block.traits | (others != 0 ? trait::kDisputed : 0));
  records_.edit(id, [&](Record& record) {
    record = block;
    record.address = range.begin;
    record.size = range.size();
    record.references = others + 1;
    record.traits = traits;
  });
  hide(id);
  Brief& own = brief(id);
  own.begin.store(range.begin, std::memory_order_release);
  own.end.store(range.end, std::memory_order_release);
  own.pool.store(pool.address, std::memory_order_release);
  const auto bit_if = [](bool holds, uint64_t bit) { return holds ? bit : 0; };
  own.mark.store(block.serial << kMarkBits | bit_if(others == 0, kSighted) |
                     bit_if(block.has(trait::kTensor), kTensor) |
                     bit_if(block.has(trait::kReplayed), kReplayed) | bit_if(is_host(pool.kind), kOnHost) |
                     bit_if(pool.kind == Kind::mapping, kMapped),
                 std::memory_order_release);
  starts_[start_index(range.begin)].store(id, std::memory_order_release);
  const RangeIndex::Entry entry{
      range, id, static_cast<uint32_t>(block.serial << kSerialShift | traits << kTraitShift | kLive)};
  if (first.record == kNoRecord) return index_.put(entry);
  index_.replace(first.range.begin, entry);
}

void Blocks::end(Address address, StackId stack) {
  if (const auto empty = empty_.find(address); empty != empty_.end()) {
    if (--empty->second == 0) empty_.erase(empty);
    return;
  }
  const RangeIndex::Cursor cursor = index_.seek(address);
  const RangeIndex::Entry entry = cursor ? *cursor : RangeIndex::Entry{};
  if ((entry.flags & kLive) == 0 || !entry.range.contains(address)) return;
  if (has(entry.flags, trait::kDisputed)) {
    records_.edit(entry.record, [](Record& block) { --block.references; });
    if (records_[entry.record].references == 0) drop(entry);
    return;
  }
  if (entry.range.begin != address) return;
  if (has(entry.flags, trait::kReplayed)) return drop(entry);

  hide(entry.record);
  records_.edit(entry.record, [&](Record& block) {
    block.state = State::freed;
    block.ended = stack;
    block.pitch = ++endings_;
  });
  index_.set_flags(cursor, entry.flags & ~kLive);
  if (++ended_ > kMostEnded) forget_older_half();
}

void Blocks::forget_older_half() {
  std::vector<std::pair<uint64_t, Address>> ended;
  ended.reserve(ended_);
  for (RangeIndex::Cursor cursor = index_.seek(0); cursor; cursor.advance()) {
    const RangeIndex::Entry entry = *cursor;
    if ((entry.flags & kLive) == 0) ended.emplace_back(records_[entry.record].pitch, entry.range.begin);
  }
  const auto middle = ended.begin() + std::ssize(ended) / 2;
  std::nth_element(ended.begin(), middle, ended.end());
  for (auto older = ended.begin(); older != middle; ++older) drop(*index_.seek(older->second));
}

void Blocks::clear(Range range) {
  empty_.erase(empty_.lower_bound(range.begin), empty_.lower_bound(range.end));
  for (RangeIndex::Cursor cursor = index_.seek(range.begin); cursor && (*cursor).range.begin < range.end;
       cursor = index_.seek(range.begin))
    drop(*cursor);
}

const Record* Blocks::at(Address address) const {
  const std::optional<RangeIndex::Entry> entry = index_.last_from(address);
  return entry && entry->range.contains(address) ? &records_[entry->record] : nullptr;
}

}  // namespace memguard
