// The questions that a table answers.
#include "analysis/memory/table.h"

namespace memguard {

// To read an index without the lock.
constexpr int kSightings = 8;

Table::View Table::view() const { return {*this, std::unique_lock(mutex_)}; }

std::optional<Table::View> Table::try_view() const {
  std::unique_lock lock(mutex_, std::try_to_lock);
  return lock ? std::optional(View(*this, std::move(lock))) : std::nullopt;
}

RangeIndex::Sighting Table::sight(Address address) const {
  RangeIndex::Sighting sighting;
  for (int attempt = 0; attempt < kSightings; ++attempt) {
    if (index_.try_find(address, sighting)) return sighting;
  }
  const std::lock_guard lock(mutex_);
  index_.try_find(address, sighting);
  return sighting;
}

const Record* Table::View::at(Address address) const {
  const std::optional<Entry> entry = table_->index_.last_from(address);
  return entry && entry->range.contains(address) && entry->record != kNoRecord ? &record(*entry) : nullptr;
}

const Record* Table::View::live_at(Address address) const {
  const Record* found = at(address);
  return found != nullptr && found->live() ? found : nullptr;
}

Tenants Table::View::ranges_at(Address address, Moment then) const {
  return table_->ends_.tenants(address, then, false, copy_of(live_at(address)));
}

Tenants Table::View::blocks_at(Address address, Moment then) const {
  const std::optional<Record> now = block_at(address);
  return table_->ends_.tenants(address, then, true, now && now->live() ? now : std::nullopt);
}

RecordId Table::reservation_at(Address address) const {
  const auto after = reservations_.upper_bound(address);
  const RecordId id = after != reservations_.begin() ? std::prev(after)->second : kNoRecord;
  return id != kNoRecord && records_[id].range().contains(address) ? id : kNoRecord;
}

const Record* Table::View::reservation_at(Address address) const {
  const RecordId id = table_->reservation_at(address);
  return id != kNoRecord ? &table_->records_[id] : nullptr;
}

bool Table::View::is_partly_mapped(Address address, Range except) const {
  const Record* reservation = reservation_at(address);
  if (reservation == nullptr) return false;
  std::optional<Entry> mapped = table_->index_.next_live(reservation->address);
  if (mapped && except.contains(mapped->range)) mapped = table_->index_.next_live(except.end);
  return mapped && mapped->range.intersects(reservation->range());
}

const Record* Table::View::handle(uint64_t value) const {
  const auto found = table_->handles_.find(value);
  return found == table_->handles_.end() ? nullptr : &table_->records_[found->second];
}

const Record* Table::View::nearest(Address address) const {
  const std::optional<Entry> below = table_->index_.last_live(address);
  const std::optional<Entry> above = table_->index_.next_live(address);
  if (!above) return below ? &record(*below) : nullptr;
  // An overrun is likelier than an underrun, so a tie goes to the range below.
  const bool below_wins =
      below && (below->range.end > address || address - below->range.end <= above->range.begin - address);
  return &record(below_wins ? *below : *above);
}

std::vector<Record> Table::View::ended_in(Range range, size_t most) const {
  std::vector<Record> found;
  table_->records_.each_ended([&](const Record& ended) {
    if (ended.kind != Kind::handle && ended.range().intersects(range)) found.push_back(ended);
    return found.size() < most;
  });
  return found;
}

bool Table::View::is_fresh(const Record& record) const {
  return ((*seek(record.address)).flags & flag::kUnwritten) != 0 && record.shared == 0 &&
         record.launch_epoch == table_->launch_epoch_ && !table_->launched_.load(std::memory_order_relaxed);
}

}  // namespace memguard
