#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "analysis/logs/bytes.h"

namespace memguard::logs {

constexpr size_t kMaxLineBytes = 8 * 1024 * 1024;
// The JSON parser loads whole vectors, so this many bytes after every line can be read.
constexpr size_t kLinePadding = 64;

struct Line {
  std::string_view text;  // valid until the next line is asked for; empty if too long
  bool too_long = false;
};

// Splits a stream at LF, CRLF or CR (progress bars end their lines so), in bounded memory.
class LineReader {
 public:
  explicit LineReader(ByteSource& source);
  std::optional<Line> next();

 private:
  size_t find_line_end();
  bool refill();

  ByteSource& source_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  // No LF, and no CR, lies between begin_ and these. Keeping both makes the search linear.
  size_t line_feed_ = 0;
  size_t carriage_return_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace memguard::logs
