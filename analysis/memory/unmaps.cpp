// The parts of registrations whose pages the program has unmapped.
#include "analysis/memory/table.h"

namespace memguard {

// Makes room now, since none can be made when the pages go.
void Table::watch_pages(Range registered) {
  constexpr size_t kSpareParts = 64;
  const size_t wanted = stale_.size() + ++registrations_ + kSpareParts;
  if (stale_.capacity() < wanted) stale_.reserve(2 * wanted);
  registered_from_ = std::min(registered_from_.load(), registered.begin);
  registered_to_ = std::max(registered_to_.load(), registered.end);
}

void Table::unwatch_pages(Range registered) {
  std::erase_if(stale_, [&](const Unmap& part) { return registered.contains(part.range); });
  if (--registrations_ != 0) return;
  registered_to_ = 0;
  registered_from_ = kLastAddress;
}

void Table::note_unmap(const Unmap& unmap) {
  pending_unmaps_.add(unmap);
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) apply_unmaps();
}

void Table::catch_up_on_unmaps() {
  if (!pending_unmaps_.any()) return;
  const std::lock_guard lock(mutex_);
  apply_unmaps();
}

void Table::apply_unmaps() {
  pending_unmaps_.take_each([&](const Unmap& unmap) {
    for (RangeIndex::Cursor cursor = index_.seek(unmap.range.begin);
         cursor && (*cursor).range.begin < unmap.range.end; cursor.advance()) {
      const Entry entry = *cursor;
      if ((entry.flags & (flag::kHost | flag::kPinned)) != flag::kHost ||
          records_[entry.record].serial > unmap.ticket)
        continue;
      const Range part = unmap.range.clipped_to(entry.range);
      const auto joins = [&](const Unmap& other) {
        return entry.range.contains(other.range) && other.range.begin <= part.end &&
               part.begin <= other.range.end;
      };
      const auto known = (entry.flags & flag::kStale) != 0 ? std::find_if(stale_.begin(), stale_.end(), joins)
                                                           : stale_.end();
      if (known != stale_.end()) {
        known->range = {std::min(known->range.begin, part.begin), std::max(known->range.end, part.end)};
      } else if (stale_.size() < stale_.capacity()) {
        stale_.push_back({part, unmap.ticket, unmap.caller});
      }
      index_.set_flags(cursor, entry.flags | flag::kStale);
    }
  });
}

}  // namespace memguard
