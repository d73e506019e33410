#include "analysis/explain/words/block_words.h"

#include "analysis/core/log/format.h"
#include "analysis/core/text/text.h"
#include "analysis/explain/words/parts.h"

namespace memguard {

std::string block_text(const Record& block) {
  return (block.live() ? "live " : "freed ") + range_text(block);
}

void explain_block(Finding& finding, const Table::View& table, const Record& block, std::string_view subject,
                   Address address) {
  finding.say(
      concat(subject, " points ", position_text(address, block), ", which ", ending_text(block), '.'));
  if (const Record* pool = table.live_at(block.address)) finding.attach(*pool);
  finding.cite(block);
}

void explain_rows_in_pool(Finding& finding, const Table::View& table, const Record& block, const Rows& rows,
                          Side side) {
  finding.cite(block, side);
  std::optional<Record> neighbour;
  size_t hit = 0;
  size_t attached = 0;
  table.each_block({block.range().end, rows.span().end}, [&](const Record& other) {
    if (++attached < kMostRangesForSide) {
      finding.attach(other, side);
    } else {
      ++finding.ranges_omitted;
    }
    if (other.live() && rows.touches(other.range()) && ++hit == 1) neighbour = other;
    return true;
  });
  if (neighbour) {
    finding.say(concat("It ", side == Side::source ? "reads from" : "writes into", " the ",
                       block_text(*neighbour),
                       hit > 1 ? concat(", and ", hit - 1, " more after that.") : "."));
    if (neighbour->made != kNoStack) finding.citations.push_back({"neighbour made at", neighbour->made});
  } else if (block.live() && rows.span().end > block.range().end) {
    finding.say("No live block is there now.");
  }
  finding.say(concat(name(side), "  ", pool_picture(table, block, rows, side)));
}

}  // namespace memguard
