// Turns a file, as someone brought it, into lines of UTF-8 text.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace memguard::logs {

// The input cannot be read any further. The text says why, without the file's name.
class ReadError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Gives 0 only at the end. Throws ReadError.
using ByteSource = std::function<size_t(char* into, size_t capacity)>;

constexpr size_t kMaxLineBytes = 8 * 1024 * 1024;
// The JSON parser loads whole vectors, so this many bytes after every line can be read.
constexpr size_t kLinePadding = 64;

// A source whose next bytes can be looked at.
class Lookahead {
 public:
  explicit Lookahead(ByteSource source) : source_(std::move(source)) {}

  // At least `least` bytes, unless the input ends first.
  std::string_view peek(size_t least);
  void skip(size_t count) { begin_ += count; }
  bool ended() const { return ended_; }

 private:
  ByteSource source_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ended_ = false;
};

struct Line {
  std::string_view text;  // valid until the next line is asked for; empty if too long
  bool too_long = false;
};

// Splits a stream at LF, CRLF or CR (progress bars end their lines so), in bounded memory.
class LineReader {
 public:
  // Unpacks gzip, also where `cat` joined packed and plain logs, and converts UTF-16. Throws ReadError, with
  // the command to use, for other packed formats.
  explicit LineReader(ByteSource raw);
  std::optional<Line> next();
  // Whether the input ended in the middle of packed data.
  bool cut_short() const { return packed_; }

 private:
  void skip(size_t count);

  bool packed_ = false;
  Lookahead text_;
  // No LF, and no CR, lies before these. Keeping both makes the search linear.
  size_t line_feed_ = 0;
  size_t carriage_return_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace memguard::logs
