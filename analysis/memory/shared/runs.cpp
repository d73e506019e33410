#include "analysis/memory/shared/runs.h"

namespace memguard {
namespace {

// The next range is usually a step or two away, and otherwise worth a search.
void move_to(const Table::View& table, RangeIndex::Cursor& cursor, Address address) {
  for (int steps = 0; cursor && (*cursor).range.end <= address; ++steps) {
    if (steps == 4) return void(cursor = table.seek(address));
    cursor.advance();
  }
}

}  // namespace

Survey survey(const Table::View& table, const Rows& rows, Access access) {
  Survey result;
  Address previous_end = 0;
  RangeIndex::Cursor cursor = table.seek(rows.span().begin);
  for (Address at = rows.span().begin; at < rows.span().end;) {
    move_to(table, cursor, at);
    const Table::Entry entry = cursor ? *cursor : Table::Entry{};
    if (!entry.range.contains(at) || (entry.flags & flag::right(access)) == 0 ||
        ((entry.flags & flag::kMapping) == 0 && table.record(entry).kind != Kind::external)) {
      result.first_missing = at;
      break;
    }
    result.common_flags &= entry.flags;
    result.any_flags |= entry.flags;
    result.runs += entry.range.begin != previous_end ? 1 : 0;
    previous_end = entry.range.end;
    at = rows.next_byte(entry.range.end);
  }
  return result;
}

std::optional<Address> first_without_right(const Table::View& table, const Rows& rows, Access access,
                                           DeviceMask devices) {
  for (Address at = rows.span().begin; at < rows.span().end;) {
    const Record* record = table.live_at(at);
    if (record == nullptr) break;
    if (record->access(devices) < access) return at;
    at = rows.next_byte(record->range().end);
  }
  return std::nullopt;
}

Address Runs::end_from(Address address, bool join) {
  if (join && joined_.contains(address)) return joined_.end;
  RangeIndex::Cursor cursor = table_.seek(address);
  const Table::Entry first = cursor ? *cursor : Table::Entry{};
  if (!first.range.contains(address) || (first.flags & flag::kLive) == 0) return kLastAddress;
  if ((first.flags & flag::kMapping) == 0 || !join) return first.range.end;

  const uint32_t wanted = flag::kMapping | flag::right(access_);
  joined_ = first.range;
  for (cursor.advance(); cursor && joined_.end < limit_; cursor.advance()) {
    const Table::Entry next = *cursor;
    if (next.range.begin != joined_.end || (next.flags & wanted) != wanted ||
        flag::device(next.flags) != flag::device(first.flags))
      break;
    joined_.end = next.range.end;
  }
  return joined_.end;
}

}  // namespace memguard
