#include "analysis/checks/touches.h"

namespace memguard {

uint32_t Touches::add(const Transfer& transfer, Side side) {
  const Endpoint& endpoint = transfer[side];
  const Extent& extent = transfer.extent;
  if (!transfer.addresses(side) || extent.empty() || !is_ordered(endpoint, extent)) return 0;
  const Bounds bounds = bounds_of(endpoint, extent);
  const Range bytes{bounds.first.saturated(), bounds.end.saturated()};
  if (bounds.end.overflowed() || !table_.may_hold(bytes.begin)) return 0;
  const size_t count = list_.size();
  const uint32_t flags = add(bytes, side);
  if (list_.size() != count && bytes.size() != extent.bytes()) {
    list_.back().rows = std::make_shared<const Rows>(endpoint, extent);
    list_.back().whole = false;
  }
  return flags;
}

void Touches::add_in_pool(Table::Entry entry, Range bytes, How how) {
  const std::optional<BlockSighting> block = table_.sight_block(bytes.begin);
  if (block && block->live) table_.touch_block(*block);
  // One that runs on writes blocks that nothing else has touched.
  if (how == How::write && !(block && block->range.contains(bytes))) table_.note_unread_work();
  Touch& touch = start(entry, block ? &*block : nullptr, bytes, how);
  touch.whole = how == How::write && bytes == touch.owner && (block || (entry.flags & flag::kMapping) == 0);
}

void Touches::add_end(Range range) {
  const Table::Entry entry = ranges_.find(table_, range.begin);
  if (is_live(entry) && (entry.flags & flag::kMapping) == 0) {
    start(entry, nullptr, entry.range, How::end);
    return;
  }
  // An unmap, which may begin in a hole.
  const Address last = std::min(range.end - 1, Range::of(range.begin, Schedule::kCells * kMappingCell).end);
  for (Address part = range.begin / kMappingCell; !range.empty() && part <= last / kMappingCell; ++part)
    start({range, kNoRecord, flag::kMapping}, nullptr, range, How::end).cell = cell_of(part);
}

Address Touches::end_of_owner(Address address) {
  const Table::Entry entry = table_.may_hold(address) ? ranges_.find(table_, address) : Table::Entry{};
  const std::optional<BlockSighting> block = block_at(entry, address);
  if (block) return block->live ? block->range.end : 0;
  return is_live(entry) ? entry.range.end : 0;
}

Touches::Named Touches::add_other_word(Table::Entry entry, const Kernel::Slot& slot, Word word,
                                       Address before, bool learn) {
  const std::optional<BlockSighting> block = block_at(entry, word.value);
  if (!block || !block->live) {
    if (!slot.small) slot.distrust();
    if (!slot.small || entry.range.empty() || entry.flags == flag::kPageable) return Named::nothing;
    // A pool's bytes that are in no known block, or that a framework keeps for its graphs.
    if (is_live(entry) && (!block || (entry.flags & flag::kReplayed) != 0)) return Named::live;
    return end_of_owner(word.value - 1) == word.value ? Named::nothing : Named::ended;
  }
  return add_in_block(entry, *block, slot, word, before, learn);
}

Use use_of(const Kernel& kernel, const Word& word) {
  return {.transfer = {.destination = {word.value, Claim::unified},
                       .source = {.claim = Claim::array},
                       .extent = {1}},
          .only = Side::destination,
          .kernel = &kernel,
          .slot = word.slot};
}

}  // namespace memguard
