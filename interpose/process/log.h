// The two places where memguard speaks: the JSON Lines log, and stderr.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "analysis/explain/log_records.h"

namespace memguard {

uint64_t microseconds_now();

class Log {
 public:
  // Makes the file now if MEMGUARD_LOG names one.
  Log(const Options& options, const ProcessInfo& process);
  ~Log();

  Origin origin() const { return {process_, microseconds_now()}; }
  // Empty until the file has been written.
  std::string path() const;

  // Makes the file if need be. The line is in it when this returns.
  void record(std::string_view line);
  // For what is not worth making a file for.
  void record_if_begun(std::string_view line);
  // Whole lines for stderr, shown from this verbosity up.
  void print(Verbosity level, std::string_view text);
  // Trouble of memguard's own.
  void warn(std::string_view message);

 private:
  class Sinks;

  const ProcessInfo& process_;
  std::unique_ptr<Sinks> sinks_;
};

}  // namespace memguard
