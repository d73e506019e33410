// The fast path for queued work: finds whose bytes it names, without a lock.
#pragma once

#include <vector>

#include "analysis/checks/fast_path.h"
#include "analysis/operation.h"
#include "analysis/order/kernel.h"
#include "analysis/order/touch.h"

namespace memguard {

// Adds to a list. Memory that the table does not know is left out.
class Touches {
 public:
  Touches(Table& table, RangeCache& ranges, std::vector<Touch>& list)
      : table_(table), ranges_(ranges), list_(list) {}

  // One side of a copy or fill, or an operand. Gives the flags of its memory; 0 if that is unknown.
  uint32_t add(const Transfer& transfer, Side side);
  void add_end(Range range);

  enum class Named : uint8_t { nothing, live, ended };
  // A word of a launch. `before` is the word before it, if any. Without `learn`, it is never taken for an
  // output.
  Named add_word(const Kernel& kernel, const Word& word, const Word* before, bool learn);

 private:
  std::optional<BlockSighting> block_at(const Table::Entry& entry, Address address) const {
    return (entry.flags & flag::kPool) != 0 ? table_.sight_block(address) : std::nullopt;
  }
  Touch& start(const Table::Entry& entry, const std::optional<BlockSighting>& block, Range bytes,
               Touch::How how);
  // Of the live block or allocation that holds `address`; 0 if there is none.
  Address end_of_owner(Address address);

  Table& table_;
  RangeCache& ranges_;
  std::vector<Touch>& list_;
};

// For the pipeline, which judges a word that names ended memory.
Use use_of(const Kernel& kernel, const Word& word);

}  // namespace memguard
