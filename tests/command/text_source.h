// Logs held in memory, for the reader's tests and its benchmark.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <string>

namespace memguard::test {

// Gives `text`, `times` over, at most `piece` bytes at a time.
class TextSource {
 public:
  explicit TextSource(std::string_view text, size_t piece = SIZE_MAX, size_t times = 1)
      : text_(text), piece_(piece), times_(times) {}

  size_t operator()(char* into, size_t capacity) {
    if (rest_.empty() && times_ != 0) {
      rest_ = text_;
      --times_;
    }
    const size_t count = rest_.copy(into, std::min(capacity, piece_));
    rest_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view text_;
  std::string_view rest_;
  size_t piece_;
  size_t times_;
};

inline std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace memguard::test
