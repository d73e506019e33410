// Who a process is, as its log and its table name it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace memguard {

struct ProcessInfo {
  int pid = 0;
  uint64_t run = 0;      // random, so that it differs where hosts and pids repeat
  uint64_t started = 0;  // microseconds since 1970
  std::optional<int> rank;
  std::string host;
  std::string program;
};

}  // namespace memguard
