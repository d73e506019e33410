// The handler's part for a call that makes many copies.
#pragma once

#include <vector>

#include "interpose/engine/guard.h"

namespace memguard {

struct BatchEntry {
  Transfer transfer;
  bool read_source_now = false;
  bool doubtful = false;  // to be judged even if the fast path would clear it
};

// `entry_at` gives nothing for an entry that is malformed or that memguard cannot read; the whole call is
// then forwarded. `failed_index` may be null. Call within a Scope.
template <class EntryAt>
Status guard_batch(ThreadState& thread, const Route& route, size_t count, const EntryAt& entry_at,
                   FunctionRef<Status()> forward, FunctionRef<std::optional<Cause>(Status)> unsupported,
                   size_t* failed_index) {
  bool readable = true;
  bool clear = !thread.tracing;
  bool first_write = false;
  for (size_t i = 0; i < count && readable; ++i) {
    const std::optional<BatchEntry> entry = entry_at(i);
    const Clearance clearance =
        entry && clear ? clear_quickly(*thread.table, thread.ranges, entry->transfer, thread.stages_peers)
                       : Clearance{};
    readable = entry.has_value();
    clear = clearance.clear && !entry->doubtful;
    first_write = first_write || clearance.first_write;
  }
  thread.copies.add(readable ? count : 1);
  if (!readable) thread.table->note_launch();  // it writes where memguard cannot see

  std::optional<Status> answered;
  if (clear || !readable) answered = forward();
  if (answered == 0 && !(readable && first_write)) return 0;

  std::vector<Transfer> transfers;
  std::vector<uint8_t> read_source_now;
  shielded(*thread.runtime, [&] {
    for (size_t i = 0; i < count && readable; ++i) {
      const BatchEntry entry = entry_at(i).value_or(BatchEntry{});
      transfers.push_back(entry.transfer);
      read_source_now.push_back(entry.read_source_now ? 1 : 0);
    }
  });
  const CopyResult result =
      guard_copy(thread, route, {transfers, forward, answered, read_source_now, unsupported});
  if (failed_index != nullptr && (result.failed_entry || result.repaired))
    *failed_index = result.failed_entry.value_or(SIZE_MAX);
  return result.status;
}

}  // namespace memguard
