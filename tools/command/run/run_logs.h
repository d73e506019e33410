// The files that the processes of one `memguard run` write to. A log is always asked for, since its `process`
// records are the evidence that memguard was active.
#pragma once

#include <map>

#include "analysis/logs/summary.h"

namespace memguard::command {

class RunLogs {
 public:
  // It sets the program's variables.
  explicit RunLogs(const std::optional<std::string>& wanted);

  // Whether the log goes to a terminal, a pipe or the like.
  bool unreadable() const;
  logs::Summary read();
  // After read(): why records may have been lost; empty if nothing points to that.
  std::string write_trouble() const;
  // Removes the files that nobody asked for, unless they have something to tell.
  void tidy(const logs::Summary& summary, bool program_failed);
  // The arguments for `memguard report`; empty if no file is left.
  std::string words() const;

 private:
  using Sizes = std::map<std::string, uint64_t>;

  std::string problem() const;
  // The plain files that the pattern can name, with their sizes.
  Sizes matches(std::optional<int> rank = std::nullopt) const;

  bool chosen_by_user_;
  bool unwanted_;
  std::string own_word_;
  std::string pattern_;  // empty for stderr
  Sizes sizes_before_;
  std::vector<std::string> paths_;
  std::vector<std::string> stunted_;  // made by this run, and without one whole record
};

}  // namespace memguard::command
