#include "analysis/memory/blocks.h"

namespace memguard {

Stamp& Blocks::new_stamp(Address address, Stamp& pool, const Record& memory) {
  constexpr size_t kAtOnce = 128;
  if (by_start_.size() >= next_count_) forget_older_half();
  if (spare_.empty()) {
    auto* more = static_cast<layout::PoolBlock*>(
        segment_.append(layout::BlockType::pool_blocks, kAtOnce * sizeof(layout::PoolBlock), nullptr));
    for (size_t i = kAtOnce; i-- > 0;) spare_.push_back(&more[i]);
  }
  Stamp& stamp = stamps_.take();
  by_start_.emplace(address, &stamp);
  stamp.begin = address;
  stamp.end = address;
  stamp.pool = &pool;
  stamp.shared = spare_.back();
  spare_.pop_back();
  *stamp.shared = {.address = address,
                   .device = is_host(memory.kind) ? int16_t{kNoDevice} : memory.device,
                   .vendor = memory.vendor};
  return stamp;
}

// Live blocks that begin together are one allocator's within another's, or an end was missed. They become one
// disputed range, until as many have ended as were made. An allocator that starts afresh need not end its
// blocks first.
void Blocks::make(NewBlock block, uint64_t serial, Stamp& pool, const Record& memory, bool accessible) {
  if (block.size == 0) {
    ++empty_[block.address];
    return;
  }
  const auto known = by_start_.find(block.address);
  Stamp& stamp = known != by_start_.end() ? *known->second : new_stamp(block.address, pool, memory);
  const bool disputed = stamp.has(Stamp::kLive) &&
                        (stamp.has(Stamp::kDisputed | Stamp::kDoubted) ||
                         stamp.range().size() != block.size || stamp.has(Stamp::kTensor) != block.tensor);
  if (stamp.has(Stamp::kLive)) end_life(stamp, block.made);
  if (disputed) {
    block.size = std::max(block.size, stamp.range().size());
    stamp.extra_blocks += stamp.extra_blocks != UINT8_MAX;
  }
  // A framework keeps whole allocations for its graphs, and replays them without a word to its allocator.
  if (block.captured && block.tensor) pool.flags = pool.flags | Stamp::kReplayed;
  Size& longest = longest_[&pool];
  longest = std::max(longest, block.size + block.slack);
  // The stamp's room must be accessible as a whole.
  const bool keeps_room = stamp.room > block.size && stamp.has(Stamp::kAccessible) == accessible;
  if (!keeps_room) stamp.room = static_cast<uint32_t>(std::min<Size>(block.size, UINT32_MAX));
  stamp.flags = accessible ? Stamp::kAccessible : 0;
  ledger_.change_block(block.made, stamp.shared->device, block.size, 1);
  begin_life(stamp, block, serial);
  stamp.flags = stamp.flags | (disputed ? Stamp::kDisputed : 0) | (block.captured ? Stamp::kReplayed : 0);
  stamps_.remember(block.address, stamp);
}

void Blocks::end_life(Stamp& stamp, StackId stack) {
  ledger_.change_block(stamp.shared->made, stamp.shared->device, stamp.shared->size, -1);
  mark_ended(stamp, stack);
  if (!ends_.keeps()) return;
  Record ended = stamp.shared->record();
  if (stamp.has(Stamp::kDisputed)) ended.traits |= trait::kDisputed;
  ends_.add(ended);
}

void Blocks::end(Address address, StackId stack) {
  constexpr size_t kMostKept = 4096;
  const auto place = by_start_.find(address);
  if (const auto empty = empty_.find(address); empty != empty_.end()) {
    if (--empty->second == 0) empty_.erase(empty);
    if (place != by_start_.end()) place->second->flags = place->second->flags | Stamp::kDoubted;
    return;
  }
  if (place == by_start_.end() || !place->second->has(Stamp::kLive)) return;
  Stamp& stamp = *place->second;
  if (stamp.extra_blocks != 0) {
    stamp.extra_blocks -= stamp.extra_blocks != UINT8_MAX;
    return;
  }
  end_life(stamp, stack);
  if (!stamp.has(Stamp::kInGraph)) return;
  if (ended_in_graphs_.size() == kMostKept) ended_in_graphs_.clear();
  ended_in_graphs_[stamp.serial] = stamp.shared->record();
}

Blocks::Place Blocks::drop(Place place) {
  Stamp& stamp = *place->second;
  if (stamp.has(Stamp::kLive)) end_life(stamp, kNoStack);
  *stamp.shared = {};
  spare_.push_back(stamp.shared);
  stamps_.give_back(stamp);
  return by_start_.erase(place);
}

void Blocks::forget_older_half() {
  std::vector<uint64_t> ended;
  for (const auto& [address, stamp] : by_start_) {
    if (!stamp->has(Stamp::kLive)) ended.push_back(stamp->serial);
  }
  if (ended.size() >= kMostEnded) {
    const auto kept = ended.end() - kMostEnded / 2;
    std::nth_element(ended.begin(), kept, ended.end());
    for (auto place = by_start_.cbegin(); place != by_start_.cend();) {
      const Stamp& stamp = *place->second;
      place = !stamp.has(Stamp::kLive) && stamp.serial < *kept ? drop(place) : std::next(place);
    }
  }
  next_count_ = by_start_.size() + std::max(kMostEnded / 2, by_start_.size() / 4);
}

Blocks::Place Blocks::first_near(Address address) const {
  const auto after = by_start_.upper_bound(address);
  if (after == by_start_.begin()) return after;
  const Stamp* pool = std::prev(after)->second->pool;
  const Size back = std::min(longest_.at(pool) - 1, address - pool->begin);
  return by_start_.lower_bound(address - back);
}

void Blocks::clear(Range range) {
  empty_.erase(empty_.lower_bound(range.begin), empty_.lower_bound(range.end));
  for (auto place = first_near(range.begin); place != by_start_.end() && place->first < range.end;) {
    Stamp& stamp = *place->second;
    if (Range::of(stamp.begin, stamp.room).intersects(range)) stamp.room = 0;
    place = stamp.range().intersects(range) ? drop(place) : std::next(place);
  }
}

void Blocks::doubt_access(Range range) {
  for (auto place = first_near(range.begin); place != by_start_.end() && place->first < range.end; ++place) {
    place->second->flags = place->second->flags & ~Stamp::kAccessible;
    place->second->room = 0;
  }
}

// A long way back over ended blocks is gone once: the live block has their bytes.
Stamp* Blocks::live_at(Address address) {
  constexpr size_t kLongWay = 64;
  const auto first = first_near(address);
  Place place = by_start_.upper_bound(address);
  size_t steps = 0;
  for (; place != first && !std::prev(place)->second->has(Stamp::kLive); --place) ++steps;
  if (place == first || !std::prev(place)->second->holds(address)) return nullptr;
  Stamp* found = std::prev(place)->second;
  for (size_t left = steps > kLongWay ? steps : 0; left != 0; --left) place = drop(place);
  return found;
}

// Nothing for an ended block that gets no verdict.
std::optional<Record> Blocks::record_of(Place place) const {
  const Stamp& stamp = *place->second;
  const bool live = stamp.has(Stamp::kLive);
  const bool replayed = stamp.has(Stamp::kReplayed) || static_cast<Stamp*>(stamp.pool)->has(Stamp::kReplayed);
  bool disputed = stamp.has(Stamp::kDisputed);
  for (auto other = first_near(stamp.begin);
       !disputed && other != by_start_.end() && other->first < stamp.end; ++other) {
    const Stamp& rival = *other->second;
    disputed = other != place &&
               Range::of(rival.begin, rival.shared->size + (live ? 0 : rival.shared->slack))
                   .intersects(stamp.range()) &&
               (rival.has(Stamp::kLive) || (!live && rival.serial > stamp.serial));
  }
  if (!live && (replayed || disputed)) return std::nullopt;
  Record record = stamp.shared->record();
  record.traits |= (replayed ? trait::kReplayed : 0) | (disputed ? trait::kDisputed : 0);
  return record;
}

std::optional<Record> Blocks::at(Address address) const {
  const auto rank = [](const Stamp& stamp) {
    return std::pair<bool, uint64_t>(stamp.has(Stamp::kLive), stamp.serial);
  };
  auto best = by_start_.end();
  for (auto place = first_near(address); place != by_start_.end() && place->first <= address; ++place) {
    if (address < place->second->end &&
        (best == by_start_.end() || rank(*place->second) > rank(*best->second)))
      best = place;
  }
  return best != by_start_.end() ? record_of(best) : std::nullopt;
}

std::optional<Record> Blocks::ended_in_graph(uint64_t serial) const {
  const auto found = ended_in_graphs_.find(serial);
  return found != ended_in_graphs_.end() ? std::optional(found->second) : std::nullopt;
}

void Blocks::each_in(Range range, FunctionRef<bool(const Record&)> visit) const {
  for (auto place = first_near(range.begin); place != by_start_.end() && place->first < range.end; ++place) {
    const bool touches = !range.empty() && place->second->range().intersects(range);
    const std::optional<Record> record = touches ? record_of(place) : std::nullopt;
    if (record && !visit(*record)) return;
  }
}

void Blocks::each_live_in(Range range, FunctionRef<void(Stamp&)> visit) const {
  for (auto place = first_near(range.begin); place != by_start_.end() && place->first < range.end; ++place) {
    if (place->second->has(Stamp::kLive) && place->second->range().intersects(range)) visit(*place->second);
  }
}

}  // namespace memguard
