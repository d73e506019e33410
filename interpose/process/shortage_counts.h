// Folds the failed allocations of a site, which a program that probes for free memory has by the thousand.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "interpose/process/log.h"

namespace memguard {

class ShortageCounts {
 public:
  ShortageCounts(Log& log, Table& table) : log_(log), table_(table) {}

  // Counts a failure, and gives its label if it is to have a record.
  std::optional<ShortageLabel> count(StackId stack);
  // Writes the totals of sites whose last failures were only counted.
  void flush();

 private:
  struct Site {
    ShortageLabel label;
    uint64_t logged = 0;
    uint64_t logged_at = 0;
  };

  Log& log_;
  Table& table_;
  std::mutex mutex_;
  std::map<StackId, Site> sites_;
  uint64_t records_ = 0;
  uint64_t* published_ = nullptr;
};

}  // namespace memguard
