// The changes to a table.
#include "analysis/memory/table.h"

#include <unistd.h>

#include <utility>

namespace memguard {
namespace {

uint32_t flags_of(const Record& record) {
  if (!record.live()) return 0;
  uint32_t flags = flag::kLive;
  const Access any = record.access();
  const Access home = record.access(mask_of(record.device));
  if (any >= Access::read) flags |= flag::kReadable;
  if (any == Access::write) flags |= flag::kWritable;
  if (home >= Access::read) flags |= flag::kHomeReadable;
  if (home == Access::write) flags |= flag::kHomeWritable;
  if (record.written == 0) flags |= flag::kUnwritten;
  if (record.padded()) flags |= flag::kPadded;
  if (record.kind == Kind::import) flags |= flag::kImported;
  if (record.kind == Kind::mapping) flags |= flag::kMapping;
  if (record.has(trait::kPool)) flags |= flag::kPool;
  if (record.kind == Kind::pool) flags |= flag::kStreamOrdered;
  if (is_host(record.kind)) flags |= flag::kHost;
  if (record.kind == Kind::pinned) flags |= flag::kPinned;
  if (!is_host(record.kind) && record.kind != Kind::managed)
    flags |= static_cast<uint32_t>(record.device + 1) << flag::kDeviceShift;
  return flags;
}

}  // namespace

Table::Table(const ProcessInfo& process, TablePlace place, Segment::Warn warn)
    : segment_(process, place, std::move(warn)),
      records_(segment_, ledger_),
      blocks_(segment_, ledger_, stamps_, ends_) {}

void Table::keep_recent_ends() {
  const std::lock_guard lock(mutex_);
  ends_.start_keeping();
}

// `visit` may change the index.
template <class Visit>
void Table::each_live(Range range, Visit visit) {
  for (Address at = range.begin; at < range.end;) {
    const RangeIndex::Cursor cursor = index_.seek(at);
    if (!cursor || (*cursor).range.begin >= range.end) return;
    const Entry entry = *cursor;
    if ((entry.flags & flag::kLive) != 0) visit(entry.record);
    at = entry.range.end;
  }
}

RecordId Table::live_at(Address address) const {
  const std::optional<Entry> entry = index_.last_from(address);
  return entry && entry->range.contains(address) && (entry->flags & flag::kLive) != 0 ? entry->record
                                                                                      : kNoRecord;
}

void Table::place(RecordId id) { index_.put({records_[id].range(), id, flags_of(records_[id])}); }

// Makes room in the index. Ended and pageable neighbours keep their parts outside `range`; live ones were
// stale. An entry that begins where `range` does may stay for the caller to overwrite, which is the cheap and
// usual case.
void Table::clear(Range range, bool keep_first) {
  for (Address at = range.begin; at < range.end;) {
    const RangeIndex::Cursor cursor = index_.seek(at);
    if (!cursor || (*cursor).range.begin >= range.end) return;
    const Entry old = *cursor;
    const bool live = (old.flags & flag::kLive) != 0;
    if (!live && old.range.begin < range.begin) {
      index_.put({{old.range.begin, range.begin}, old.record, old.flags});
    } else if (!keep_first || old.range.begin != range.begin) {
      index_.erase(old.range.begin);
    } else if (old.range.end > range.end || live) {
      index_.put({old.range.clipped_to(range), kNoRecord, 0});
    }
    if (!live && old.range.end > range.end) index_.put({{range.end, old.range.end}, old.record, old.flags});
    if (live) end(old.record, State::replaced, kNoStack);
    at = old.range.end;
  }
}

void Table::end(RecordId id, State state, StackId stack) {
  records_.edit(id, [&](Record& record) {
    record.state = state;
    record.ended = stack;
  });
  const Record& record = records_[id];
  ends_.add(record);
  if (record.has(trait::kPool)) blocks_.clear(record.range());
  drop_stamp(id);
  if (record.kind == Kind::registration) unwatch_pages(record.range());
  if ((record.kind == Kind::registration || record.kind == Kind::external) && state != State::replaced) {
    // Unregistered pages are still there, and a graph brings its own memory back without a call.
    index_.erase(record.address);
  } else if (record.kind != Kind::handle && state != State::replaced) {
    place(id);
  }
  if (record.kind == Kind::mapping && !View(*this, {}).is_partly_mapped(record.address))
    drop_stamp(reservation_at(record.address));
  changed();
  if (const RecordId oldest = records_.remember(id)) evict(oldest);
}

void Table::evict(RecordId id) {
  const Record& record = records_[id];
  if (record.kind == Kind::handle) {
    const auto found = handles_.find(record.address);
    if (found != handles_.end() && found->second == id) handles_.erase(found);
  } else {
    const Range range = record.range();
    for (RangeIndex::Cursor cursor = index_.seek(range.begin); cursor && (*cursor).range.begin < range.end;) {
      const Entry entry = *cursor;
      if (entry.record == id) {
        index_.erase(entry.range.begin);
        cursor = index_.seek(entry.range.end);
      } else {
        cursor.advance();
      }
    }
  }
  records_.discard(id);
}

bool Table::has_newer(Range range, uint64_t ticket) {
  bool found = false;
  each_live(range, [&](RecordId id) { found = found || records_[id].serial > ticket; });
  return found;
}

void Table::add(const Record& record) {
  const std::lock_guard lock(mutex_);
  // Opening an IPC handle again gives the same range, which then needs one more close.
  const RecordId open = record.kind == Kind::import ? live_at(record.address) : kNoRecord;
  if (open != kNoRecord && records_[open].kind == Kind::import && records_[open].handle == record.handle &&
      records_[open].context == record.context) {
    return records_.edit(open, [](Record& import) { ++import.references; });
  }
  insert(record);
}

void Table::learn(const Record& record, uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  if (!has_newer(record.range(), ticket)) insert(record);
}

void Table::insert(Record record) {
  if (record.kind != Kind::handle && record.range().empty()) return;
  if (launched_.load(std::memory_order_relaxed)) {
    launched_.store(false, std::memory_order_relaxed);
    ++launch_epoch_;
  }
  record.state = State::live;
  record.launch_epoch = launch_epoch_;
  record.serial = next_serial();
  changed();
  if (record.kind == Kind::handle) return add_handle(record);

  granules_.add(record.range());
  if (record.kind == Kind::reservation) return add_reservation(record);
  if (record.kind == Kind::mapping) adopt_handle(record);
  if (!is_device_memory(record) || record.kind >= Kind::import) {
    record.written = 1;
  } else if (!first_home_ || first_home_->first == 0) {
    first_home_.emplace(record.context, first_home_ ? first_home_->second : record.device);
  }
  if (first_home_ && is_device_memory(record) && record.kind != Kind::external &&
      (record.device != first_home_->second || (record.context != 0 && record.context != first_home_->first)))
    several_contexts_ = true;
  const RecordId id = records_.add(record);
  clear(record.range(), true);
  if (record.kind == Kind::registration) watch_pages(record.range());
  place(id);
}

void Table::add_reservation(const Record& record) {
  auto stale = reservations_.lower_bound(record.range().end);
  while (stale != reservations_.begin() && records_[(--stale)->second].range().intersects(record.range())) {
    const RecordId id = stale->second;
    stale = reservations_.erase(stale);
    end(id, State::replaced, kNoStack);
  }
  clear(record.range(), false);
  reservations_[record.address] = records_.add(record);
}

void Table::add_handle(const Record& record) {
  Record handle = record;
  handle.references = 1;
  const RecordId id = records_.add(handle);
  const RecordId old = std::exchange(handles_[record.address], id);
  if (old != kNoRecord && records_[old].live()) end(old, State::replaced, kNoStack);
}

// Only the first mapping of a handle made here is known to hold nothing.
void Table::adopt_handle(Record& mapping) {
  const auto found = handles_.find(mapping.handle);
  mapping.written = 1;
  if (found == handles_.end()) return;
  records_.edit(found->second, [&](Record& handle) {
    mapping.device = handle.device;
    mapping.written = handle.written | handle.shared;
    if (handle.written != 0) note_launch();  // an earlier mapping can now be written through this one
    handle.written = 1;
  });
}

std::optional<Kind> Table::free(Address address, Ending ending) {
  const std::lock_guard lock(mutex_);
  const RecordId id = live_at(address);
  if (id == kNoRecord || records_[id].address != address || records_[id].serial > ending.ticket)
    return std::nullopt;
  if (records_[id].kind == Kind::import && records_[id].references != 0) {
    records_.edit(id, [](Record& import) { --import.references; });
    return std::nullopt;
  }
  end(id, State::freed, ending.stack);
  return records_[id].kind;
}

void Table::free_reservation(Address address, Ending ending) {
  const std::lock_guard lock(mutex_);
  const auto found = reservations_.find(address);
  if (found == reservations_.end() || records_[found->second].serial > ending.ticket) return;
  const RecordId id = found->second;
  reservations_.erase(found);
  const bool reused = has_newer(records_[id].range(), ending.ticket);
  if (!reused) clear(records_[id].range(), false);
  end(id, reused ? State::replaced : State::freed, ending.stack);
}

void Table::unmap(Range range, Ending ending) {
  const std::lock_guard lock(mutex_);
  each_live(range, [&](RecordId id) {
    const Record& record = records_[id];
    if ((record.kind == Kind::mapping || record.kind == Kind::external) && record.serial <= ending.ticket) {
      end(id, State::unmapped, ending.stack);
    }
  });
}

// CUDA accepts a range with a hole in it, but sets rights only up to the hole.
void Table::set_access(Range range, DeviceMask devices, Access access) {
  const std::lock_guard lock(mutex_);
  Address reached = range.begin;
  each_live(range, [&](RecordId id) {
    if (records_[id].address > reached) return;
    reached = records_[id].range().end;
    records_.edit(id, [&](Record& record) {
      record.readers = (record.readers & ~devices) | (access >= Access::read ? devices : 0);
      record.writers = (record.writers & ~devices) | (access == Access::write ? devices : 0);
      if (((*index_.seek(record.address)).flags & flag::kUnwritten) == 0) record.written = 1;
    });
    place(id);
  });
  if (access != Access::write) blocks_.doubt_access(range);
  changed();
}

void Table::end_context(Vendor vendor, uint64_t context, Ending ending) {
  const std::lock_guard lock(mutex_);
  for (RecordId id = 1; id <= records_.last() && context != 0; ++id) {
    const Record& record = records_[id];
    if (record.live() && record.vendor == vendor && record.context == context &&
        record.serial <= ending.ticket) {
      end(id, State::reset, ending.stack);
    }
  }
}

void Table::retain_handle(uint64_t handle, Address mapped_at, StackId stack) {
  const std::lock_guard lock(mutex_);
  const auto found = handles_.find(handle);
  if (found != handles_.end() && records_[found->second].live()) {
    return records_.edit(found->second, [](Record& record) { ++record.references; });
  }
  // Only its mapping kept the handle alive.
  const RecordId mapping = live_at(mapped_at);
  const Record like = mapping != kNoRecord ? records_[mapping] : Record{};
  insert({.address = handle,
          .size = like.size,
          .made = stack,
          .device = like.device,
          .kind = Kind::handle,
          .vendor = like.vendor,
          .written = 1});
}

void Table::release_handle(uint64_t handle, Ending ending) {
  const std::lock_guard lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return;
  const RecordId id = found->second;
  if (!records_[id].live() || records_[id].serial > ending.ticket) return;
  records_.edit(id, [](Record& record) { --record.references; });
  if (records_[id].references == 0) end(id, State::freed, ending.stack);
}

void Table::share_handle(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return;
  if (records_[found->second].written != 0) note_launch();  // its mappings can now be written from outside
  records_.edit(found->second, [](Record& record) { record.shared = 1; });
}

void Table::share(Address address, uint64_t digest) {
  const std::lock_guard lock(mutex_);
  const RecordId id = live_at(address);
  if (id == kNoRecord) return;
  const bool new_handle = digest != 0 && records_[id].kind != Kind::mapping && records_[id].handle != digest;
  records_.edit(id, [&](Record& record) {
    record.shared = 1;
    if (new_handle) record.handle = digest;
  });
  if (new_handle) segment_.note_export(digest, records_[id]);
}

void Table::mark_written(Range range) {
  const std::lock_guard lock(mutex_);
  for (RangeIndex::Cursor cursor = index_.seek(range.begin); cursor && (*cursor).range.begin < range.end;
       cursor.advance()) {
    if (((*cursor).flags & flag::kUnwritten) != 0)
      index_.set_flags(cursor, (*cursor).flags & ~flag::kUnwritten);
  }
}

void Table::forget(Range range, uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  if (has_newer(range, ticket)) return;
  clear(range, false);
  changed();
}

void Table::note_pageable(Address address) {
  const std::lock_guard lock(mutex_);
  if (!granules_.contains(address) || live_at(address) != kNoRecord) return;
  const auto after = reservations_.upper_bound(address);
  if (after != reservations_.begin() && records_[std::prev(after)->second].range().contains(address)) return;

  Range gap = Range::of(address - address % GranuleBitmap::kGranule, GranuleBitmap::kGranule);
  const auto keep_out = [&](Range other) {
    if (other.end <= address) gap.begin = std::max(gap.begin, other.end);
    if (other.begin > address) gap.end = std::min(gap.end, other.begin);
  };
  if (after != reservations_.end()) keep_out(records_[after->second].range());
  if (after != reservations_.begin()) keep_out(records_[std::prev(after)->second].range());
  for (RangeIndex::Cursor cursor = index_.seek(gap.begin); cursor && (*cursor).range.begin < gap.end;
       cursor.advance()) {
    if (((*cursor).flags & flag::kPageable) == 0) keep_out((*cursor).range);
  }
  clear(gap, false);
  index_.put({gap, kNoRecord, flag::kPageable});
  changed();
}

void Table::note_failure(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (failures_.size() == kFailuresKept) failures_.erase(failures_.begin());
  failures_.push_back(failure);
}

void Table::publish(layout::BlockType type, std::span<const std::byte> content) {
  const std::lock_guard lock(mutex_);
  segment_.append(type, content.size(), content.data());
}

uint64_t* Table::publish_number(std::string_view name, uint64_t value) {
  layout::Number number{.value = value};
  name.copy(number.name.data(), number.name.size());
  const std::lock_guard lock(mutex_);
  return &static_cast<layout::Number*>(segment_.append(layout::BlockType::number, sizeof number, &number))
              ->value;
}

// The lock's holder may be this very thread, if a signal handler has called exit().
void Table::remove_segment() {
  std::unique_lock lock(mutex_, std::defer_lock);
  for (int attempt = 0; attempt < 1000 && !lock.try_lock(); ++attempt) usleep(100);
  segment_.remove();
}

}  // namespace memguard
