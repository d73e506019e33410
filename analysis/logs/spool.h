// Holds records until a report needs them, so that memory does not grow with their size.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace memguard::logs {

// All but the last 16 MiB go to a nameless file in $TMPDIR. What that cannot take stays in memory.
class Spool {
 public:
  struct Entry {
    uint64_t offset = 0;
    size_t size = 0;
  };

  Entry add(std::string_view text);
  // Throws std::system_error.
  std::string read(Entry entry) const;

 private:
  bool move_tail_to_file();

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  uint64_t file_size_ = 0;
  bool file_failed_ = false;
  std::string tail_;
};

}  // namespace memguard::logs
