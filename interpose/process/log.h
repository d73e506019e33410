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
  // Makes the file now if MEMGUARD_LOG names one.
  Log(const Options& options, const ProcessInfo& process);

  Origin origin() const { return {process_, microseconds_now()}; }
  // Empty until the file has been written.
  std::string path() const { return written_ ? path_ : std::string(); }

  // Makes the file if need be. The line is in it when this returns.
  void record(std::string_view line);
  // Whole lines for stderr, shown from this verbosity up.
  void print(Verbosity level, std::string_view text);
  // Trouble of memguard's own. It is not worth making a file for.
  void warn(std::string_view message);

 private:
  // These run under the file logger's lock.
  void put(std::string_view line);
  std::string_view append_line(std::string_view line);

  const ProcessInfo& process_;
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
