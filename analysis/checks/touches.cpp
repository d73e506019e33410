#include "analysis/checks/touches.h"

#include "analysis/order/schedule.h"

namespace memguard {
namespace {

using How = Touch::How;

// A use may run on through many mappings, so those go by their part of the address space.
constexpr Size kMappingCell = Size{1} << 30;

uint32_t cell_of(Address key) {
  return static_cast<uint32_t>((key * 0x9e3779b97f4a7c15 >> 40) % Schedule::kCells);
}

uint32_t cell_of(const Table::Entry& entry, Address address) {
  return cell_of((entry.flags & flag::kMapping) != 0 ? address / kMappingCell : entry.range.begin);
}

bool is_live(const Table::Entry& entry) { return (entry.flags & flag::kLive) != 0; }

}  // namespace

Touch& Touches::start(const Table::Entry& entry, const std::optional<BlockSighting>& block, Range bytes,
                      How how) {
  Touch& touch = list_.emplace_back();
  touch.bytes = bytes;
  touch.owner = block ? block->range : entry.range;
  touch.tensor = block && block->tensor;
  // A graph uses a private pool's bytes under other names than the block's that now has them.
  touch.block = block && !block->replayed ? block->serial : 0;
  touch.how = how;
  touch.host = (entry.flags & flag::kHost) != 0;
  touch.cell = cell_of(entry, bytes.begin);
  return touch;
}

uint32_t Touches::add(const Transfer& transfer, Side side) {
  const Endpoint& endpoint = transfer[side];
  const Extent& extent = transfer.extent;
  if (!transfer.addresses(side) || extent.empty() || !is_ordered(endpoint, extent)) return 0;
  const Bounds bounds = bounds_of(endpoint, extent);
  const Range bytes{bounds.first.saturated(), bounds.end.saturated()};
  if (bounds.end.overflowed() || !table_.may_hold(bytes.begin)) return 0;
  const Table::Entry entry = ranges_.find(table_, bytes.begin);
  if (!is_live(entry)) return 0;
  // The checks of its bytes will speak of a use that leaves its allocation.
  const bool mapped = (entry.flags & flag::kMapping) != 0;
  if (bytes.end > entry.range.end && !mapped) return entry.flags;

  const std::optional<BlockSighting> block = block_at(entry, bytes.begin);
  if (block && block->live) table_.touch_block(*block);
  // One that runs on writes blocks that nothing else has touched.
  if ((entry.flags & flag::kPool) != 0 && side == Side::destination &&
      !(block && block->range.contains(bytes)))
    table_.note_unread_work();
  Touch& touch = start(entry, block, bytes, side == Side::source ? How::read : How::write);
  if (bytes.size() != extent.bytes()) touch.rows = std::make_shared<const Rows>(endpoint, extent);
  touch.whole = touch.how == How::write && !touch.rows && bytes == touch.owner && (block || !mapped);
  return entry.flags;
}

void Touches::add_end(Range range) {
  const Table::Entry entry = ranges_.find(table_, range.begin);
  if (is_live(entry) && (entry.flags & flag::kMapping) == 0) {
    start(entry, {}, entry.range, How::end);
    return;
  }
  // An unmap, which may begin in a hole.
  const Address last = std::min(range.end - 1, Range::of(range.begin, Schedule::kCells * kMappingCell).end);
  for (Address part = range.begin / kMappingCell; !range.empty() && part <= last / kMappingCell; ++part)
    start({range, kNoRecord, flag::kMapping}, {}, range, How::end).cell = cell_of(part);
}

Address Touches::end_of_owner(Address address) {
  const Table::Entry entry = table_.may_hold(address) ? ranges_.find(table_, address) : Table::Entry{};
  const std::optional<BlockSighting> block = block_at(entry, address);
  if (block) return block->live ? block->range.end : 0;
  return is_live(entry) ? entry.range.end : 0;
}

Touches::Named Touches::add_word(const Kernel& kernel, const Word& word, const Word* before, bool learn) {
  const Kernel::Slot& slot = kernel.slot(word.slot);
  const Address address = word.value;
  const Table::Entry entry = table_.may_hold(address) ? ranges_.find(table_, address) : Table::Entry{};
  const std::optional<BlockSighting> block = block_at(entry, address);
  const bool trusted = slot.small || slot.always_named_memory.load(std::memory_order_relaxed);
  if (block ? !block->live : !is_live(entry) || (entry.flags & flag::kPool) != 0) {
    if (trusted && !slot.small) slot.always_named_memory.store(false, std::memory_order_relaxed);
    if (!slot.small || entry.range.empty() || entry.flags == flag::kPageable) return Named::nothing;
    if (!block && is_live(entry)) return Named::live;  // a pool's bytes that are in no known block
    return end_of_owner(address - 1) == address ? Named::nothing : Named::ended;
  }
  const bool untouched = block && table_.touch_block(*block);
  if (!trusted) return Named::nothing;

  How how = How::pointer;
  if (block && block->tensor) {
    // Nothing reads a tensor that was never written.
    if (learn && !block->replayed) {
      constexpr int32_t kLongestMemory = 1 << 30;
      const int32_t lead = slot.untouched_lead.load(std::memory_order_relaxed) + (untouched ? 1 : -1);
      slot.untouched_lead.store(std::clamp(lead, -kLongestMemory, kLongestMemory), std::memory_order_relaxed);
      if (untouched || lead >= 0) how = How::output;
    }
  } else if (slot.may_be_end && before != nullptr && address == (block ? block->range : entry.range).begin &&
             end_of_owner(before->value) == address) {
    return Named::live;  // the end of one array is the start of the next
  }
  start(entry, block, Range::of(address, 1), how).slot = static_cast<uint16_t>(word.slot);
  return Named::live;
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
