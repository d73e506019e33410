#include "analysis/logs/lines.h"

#include <algorithm>
#include <cstring>

namespace memguard::logs {
namespace {
constexpr size_t kReadBytes = 128 * 1024;
}

LineReader::LineReader(ByteSource& source) : source_(source), buffer_(2 * kReadBytes) {}

std::optional<Line> LineReader::next() {
  bool too_long = false;
  for (;;) {
    const size_t stop = find_line_end();
    too_long |= stop - begin_ > kMaxLineBytes;
    if (too_long) begin_ = stop;
    const bool complete = stop < end_;
    if (!complete && refill()) continue;
    if (!complete && begin_ == end_ && !too_long) return std::nullopt;

    const std::string_view text(buffer_.data() + begin_, (complete ? stop : end_) - begin_);
    const bool ends_crlf = complete && after_carriage_return_ && text.empty() && buffer_[stop] == '\n';
    after_carriage_return_ = complete && buffer_[stop] == '\r';
    begin_ = complete ? stop + 1 : end_;
    if (!ends_crlf || too_long) return Line{text, too_long};
  }
}

size_t LineReader::find_line_end() {
  const std::string_view held(buffer_.data(), end_);
  line_feed_ = std::min(held.find('\n', std::max(begin_, line_feed_)), end_);
  carriage_return_ = std::min(held.find('\r', std::max(begin_, carriage_return_)), end_);
  return std::min(line_feed_, carriage_return_);
}

bool LineReader::refill() {
  if (begin_ != 0) std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= begin_;
  begin_ = 0;
  line_feed_ = carriage_return_ = end_;
  buffer_.resize(std::max(buffer_.size(), end_ + kReadBytes + kLinePadding));
  const size_t count = source_.read(buffer_.data() + end_, kReadBytes);
  end_ += count;
  return count != 0;
}

}  // namespace memguard::logs
