// The fast path for queued work: finds whose bytes it names, without a lock.
#pragma once

#include <vector>

#include "analysis/checks/fast_path.h"
#include "analysis/core/operation.h"
#include "analysis/order/schedule.h"

namespace memguard {

// Adds to a list. Memory that the table does not know is left out.
class Touches {
 public:
  Touches(Table& table, RangeCache& ranges, std::vector<Touch>& list)
      : table_(table), ranges_(ranges), list_(list) {}

  // One side of a copy or fill, or an operand. These give the flags of its memory; 0 if that is unknown.
  uint32_t add(const Transfer& transfer, Side side);
  uint32_t add(Range bytes, Side side);
  void add_end(Range range);

  enum class Named : uint8_t { nothing, live, host, ended };
  // A word of a launch. `before` is the word before it, or 0. Without `learn`, it is never taken for an
  // output.
  Named add_word(const Kernel::Slot& slot, const Word& word, Address before, bool learn);

 private:
  using How = Touch::How;
  // A use may run on through many mappings, so those go by their part of the address space.
  static constexpr Size kMappingCell = Size{1} << 30;

  static uint32_t cell_of(Address key) {
    return static_cast<uint32_t>((key * 0x9e3779b97f4a7c15 >> 40) % Schedule::kCells);
  }
  static bool is_live(const Table::Entry& entry) { return (entry.flags & flag::kLive) != 0; }
  std::optional<BlockSighting> block_at(const Table::Entry& entry, Address address) const {
    return (entry.flags & flag::kPool) != 0 ? table_.sight_block(address) : std::nullopt;
  }
  // `block` may be null.
  Touch& start(const Table::Entry& entry, const BlockSighting* block, Range bytes, How how);
  // For bytes or a word in a pool, and a word that names no live memory.
  [[gnu::noinline]] void add_in_pool(Table::Entry entry, Range bytes, How how);
  [[gnu::noinline]] Named add_other_word(Table::Entry entry, const Kernel::Slot& slot, Word word,
                                         Address before, bool learn);
  Named add_in_block(const Table::Entry& entry, const BlockSighting& block, const Kernel::Slot& slot,
                     const Word& word, Address before, bool learn);
  Named add_pointer(const Table::Entry& entry, const BlockSighting* block, const Kernel::Slot& slot,
                    const Word& word, Address before, How how);
  // Of the live block or allocation that holds `address`; 0 if there is none.
  [[gnu::noinline]] Address end_of_owner(Address address);

  Table& table_;
  RangeCache& ranges_;
  std::vector<Touch>& list_;
};

// For the pipeline, which judges a word that names ended memory.
Use use_of(const Kernel& kernel, const Word& word);

[[gnu::always_inline]] inline Touch& Touches::start(const Table::Entry& entry, const BlockSighting* block,
                                                    Range bytes, How how) {
  Touch& touch = list_.emplace_back();
  touch.bytes = bytes;
  touch.owner = block != nullptr ? block->range : entry.range;
  touch.how = how;
  touch.tensor = block != nullptr && block->tensor;
  touch.host = (entry.flags & flag::kHost) != 0;
  touch.cell = cell_of((entry.flags & flag::kMapping) != 0 ? bytes.begin / kMappingCell : entry.range.begin);
  // A graph uses a private pool's bytes under other names than the block's that now has them.
  touch.block = block != nullptr && !block->replayed ? block->serial : 0;
  return touch;
}

[[gnu::always_inline]] inline uint32_t Touches::add(Range bytes, Side side) {
  const Table::Entry entry = ranges_.find(table_, bytes.begin);
  if (!is_live(entry)) return 0;
  // The checks of its bytes will speak of a use that leaves its allocation.
  const bool mapped = (entry.flags & flag::kMapping) != 0;
  if (bytes.end > entry.range.end && !mapped) return entry.flags;
  const How how = side == Side::source ? How::read : How::write;
  if ((entry.flags & flag::kPool) != 0) {
    add_in_pool(entry, bytes, how);
  } else {
    start(entry, nullptr, bytes, how).whole = how == How::write && bytes == entry.range && !mapped;
  }
  return entry.flags;
}

[[gnu::always_inline]] inline Touches::Named Touches::add_pointer(const Table::Entry& entry,
                                                                  const BlockSighting* block,
                                                                  const Kernel::Slot& slot, const Word& word,
                                                                  Address before, How how) {
  const bool may_be_end = slot.may_be_end && (block == nullptr || !block->tensor);
  const Range owner = block != nullptr ? block->range : entry.range;
  // The end of one array may be the start of the next.
  if (may_be_end && word.value == owner.begin && before < word.value && end_of_owner(before) == word.value)
    return Named::live;
  start(entry, block, {word.value, word.value + 1}, how).slot = static_cast<uint16_t>(word.slot);
  return (entry.flags & flag::kHost) != 0 ? Named::host : Named::live;
}

[[gnu::always_inline]] inline Touches::Named Touches::add_in_block(const Table::Entry& entry,
                                                                   const BlockSighting& block,
                                                                   const Kernel::Slot& slot, const Word& word,
                                                                   Address before, bool learn) {
  const bool untouched = table_.touch_block(block);
  if (!slot.is_trusted()) return Named::nothing;
  How how = How::pointer;
  // Nothing reads a tensor that was never written.
  if (block.tensor && learn && !block.replayed) {
    constexpr int32_t kLongestMemory = 1 << 30;
    const int32_t lead = slot.untouched_lead.load(std::memory_order_relaxed) + (untouched ? 1 : -1);
    slot.untouched_lead.store(std::clamp(lead, -kLongestMemory, kLongestMemory), std::memory_order_relaxed);
    if (untouched || lead >= 0) how = How::output;
  }
  return add_pointer(entry, &block, slot, word, before, how);
}

[[gnu::always_inline]] inline Touches::Named Touches::add_word(const Kernel::Slot& slot, const Word& word,
                                                               Address before, bool learn) {
  if (!table_.may_hold(word.value)) {
    if (!slot.small) slot.distrust();
    return Named::nothing;
  }
  if (BlockSighting block; table_.sight_block_start(word.value, block)) {
    const uint32_t flags = (block.on_host ? flag::kHost : 0) | (block.mapped ? flag::kMapping : 0);
    return add_in_block({{block.pool, block.range.end}, kNoRecord, flags}, block, slot, word, before, learn);
  }
  const Table::Entry entry = ranges_.find(table_, word.value);
  if ((entry.flags & (flag::kLive | flag::kPool)) != flag::kLive)
    return add_other_word(entry, slot, word, before, learn);
  return slot.is_trusted() ? add_pointer(entry, nullptr, slot, word, before, How::pointer) : Named::nothing;
}

}  // namespace memguard
