// The two places where memguard speaks: the JSON Lines log, and stderr.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "analysis/explain/log_records.h"

namespace spdlog {
class logger;
}

namespace memguard {

uint64_t microseconds_now();

class Log {
 public:
  // Makes the file now if MEMGUARD_LOG names one. `on_first_write` is called once there is a file.
  Log(const Options& options, const ProcessInfo& process, void (*on_first_write)());

  Origin origin() const { return {process_, microseconds_now()}; }
  // Empty until the file has been written.
  const std::string& path() const { return written_ ? path_ : no_path_; }
  bool has_file() const { return written_; }
  bool is_wanted() const;
  // What identity_members() gives.
  std::string_view identity() const { return identity_; }

  // Makes the file if need be. The line is in it when this returns.
  void record(std::string_view line);
  // For a signal handler, once there is a file: it takes no lock, and allocates nothing.
  void record_in_handler(std::string_view line) const;
  // Whole lines for stderr, shown from this verbosity up.
  void print(Verbosity level, std::string_view text);
  // Trouble of memguard's own. It is not worth making a file for.
  void warn(std::string_view message);

 private:
  // These run under the file logger's lock.
  void put(std::string_view line);
  std::string_view append_line(std::string_view line);
  std::string_view append(std::string_view& text) const;

  const ProcessInfo& process_;
  void (*on_first_write_)();
  const std::string identity_ = identity_members(process_);
  const std::string no_path_;
  std::shared_ptr<spdlog::logger> terminal_;
  std::shared_ptr<spdlog::logger> file_;
  std::string path_;
  std::string first_record_;  // until it is written
  std::atomic<bool> begun_{false};
  std::atomic<bool> written_{false};
  bool cut_short_ = false;
  bool warned_ = false;
};

}  // namespace memguard
