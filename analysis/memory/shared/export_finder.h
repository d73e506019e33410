// Finds the range behind an IPC handle in the tables of other processes. It reads a table whole once, and
// after that only what its owner has exported since.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "analysis/memory/shared/snapshot.h"

namespace memguard {

class ExportFinder {
 public:
  struct Found {
    std::string table;
    int pid = 0;
    Size slot_offset = 0;
    Record record;
  };

  // The table of `own_run` is passed over.
  explicit ExportFinder(uint64_t own_run) : own_run_(own_run) {}

  // A live range of a live process.
  std::optional<Found> find(uint64_t digest);

 private:
  struct Known {
    int pid = 0;
    uint64_t exports_seen = 0;
    std::unordered_map<uint64_t, Size> slot_offsets;  // by digest; a slot may have been reused since
  };

  std::optional<Found> find_in(const std::string& name, Known& known, uint64_t digest) const;
  void catch_up(const std::string& name, const TableDescriptor& table, Known& known) const;

  uint64_t own_run_;
  std::map<std::string, Known> tables_;
};

}  // namespace memguard
