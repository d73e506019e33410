// The slots of a table: hands them out, keeps their checksums, and recycles those of the oldest ended
// records.
#pragma once

#include <vector>

#include "analysis/memory/ledger.h"
#include "analysis/memory/shared/segment.h"

namespace memguard {

using RecordId = uint32_t;
inline constexpr RecordId kNoRecord = 0;

class RecordStore {
 public:
  // How many ended records are remembered.
  static constexpr size_t kHistory = 4096;

  RecordStore(Segment& segment, Ledger& ledger) : segment_(segment), ledger_(ledger) {}

  const Record& operator[](RecordId id) const { return slot(id).record; }
  // Ids from 1 to this have been handed out.
  RecordId last() const { return last_; }

  RecordId add(const Record& record) {
    RecordId id = kNoRecord;
    if (!free_.empty()) {
      id = free_.back();
      free_.pop_back();
    } else {
      if ((last_ + 1) / kSlotsInBlock == blocks_.size()) {
        void* block =
            segment_.append(layout::BlockType::slots, kSlotsInBlock * sizeof(layout::Slot), nullptr);
        blocks_.push_back(static_cast<layout::Slot*>(block));
      }
      id = ++last_;
    }
    edit(id, [&](Record& stored) { stored = record; });
    return id;
  }

  template <class Edit>
  void edit(RecordId id, Edit change) {
    layout::Slot& stored = slot(id);
    const Record before = stored.record;
    change(stored.record);
    stored.checksum = layout::checksum(stored.record);
    segment_.note_change();
    ledger_.change(before, stored.record);
  }

  // Adds an ended record to the history. Returns the one that this pushes out, for the caller to discard().
  RecordId remember(RecordId id) {
    if (history_.size() < kHistory) {
      history_.push_back(id);
      return kNoRecord;
    }
    std::swap(id, history_[oldest_]);
    oldest_ = (oldest_ + 1) % kHistory;
    return id;
  }

  void discard(RecordId id) {
    ledger_.change(slot(id).record, {});
    std::memset(static_cast<void*>(&slot(id)), 0, sizeof(layout::Slot));
    free_.push_back(id);
  }

  // Visits ended records, newest first, until `visit` returns false.
  template <class Visit>
  void each_ended(Visit visit) const {
    for (size_t i = history_.size(); i-- > 0 && visit((*this)[history_[(oldest_ + i) % history_.size()]]);) {
    }
  }

  Size bytes() const { return blocks_.size() * kSlotsInBlock * sizeof(layout::Slot); }

 private:
  static constexpr RecordId kSlotsInBlock = 64;

  layout::Slot& slot(RecordId id) const { return blocks_[id / kSlotsInBlock][id % kSlotsInBlock]; }

  Segment& segment_;
  Ledger& ledger_;
  std::vector<layout::Slot*> blocks_;
  std::vector<RecordId> free_;
  RecordId last_ = kNoRecord;
  std::vector<RecordId> history_;
  size_t oldest_ = 0;
};

}  // namespace memguard
