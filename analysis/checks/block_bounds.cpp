// block-overrun and block-freed.
#include "analysis/checks/checks.h"

namespace memguard {
namespace {

// To clear, save or restore a pool at one go is its allocator's business.
bool is_whole_pool(const Table::View& table, Range span) {
  const Record* first = table.live_at(span.begin);
  const Record* last = table.live_at(span.end - 1);
  if (first == nullptr || last == nullptr || first->address != span.begin || last->range().end != span.end)
    return false;
  const auto is_mapped = [&](Address address) {
    const Record* record = table.live_at(address);
    return record != nullptr && record->kind == Kind::mapping &&
           table.reservation_at(address) == table.reservation_at(span.begin);
  };
  return first->kind != Kind::mapping || (!is_mapped(span.begin - 1) && !is_mapped(span.end));
}

// With the bytes after it that may be its own, unless another block has them.
Address limit_of(const Table::View& table, const Record& block) {
  Address limit = Range::of(block.range().end, block.width).end;
  table.each_block({block.range().end, limit}, [&](const Record& next) {
    limit = next.address;
    return false;
  });
  return limit;
}

}  // namespace

Found check::outside_block(const Subject& subject, Side side) {
  const std::optional<Rows> rows = subject.use.has(side) ? rows_of(subject.transfer, side) : std::nullopt;
  if (!rows) return std::nullopt;
  const Range span = rows->span();
  if (!subject.table.may_hold(span.begin) || subject.table.blocks_clear(span)) return std::nullopt;

  const Table::View table = subject.table.view();
  const std::optional<Record> block = table.block_at(span.begin);
  if (!block || block->has(trait::kUnjudged)) return std::nullopt;
  if (span.end > block->range().end && is_whole_pool(table, span)) return std::nullopt;
  if (!block->live()) {
    // Captured work runs later, when the bytes may have been handed out again.
    if (subject.operation.when != When::now) return std::nullopt;
    return Verdict{Rule::block_freed, Cause::block_ended, side, span.begin, *block};
  }
  const Address limit = limit_of(table, *block);
  if (span.end <= limit) return std::nullopt;
  return Verdict{Rule::block_overrun, Cause::past_block, side, rows->next_byte(limit), *block};
}

}  // namespace memguard
