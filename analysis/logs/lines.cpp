#include "analysis/logs/lines.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "analysis/core/text/text.h"

namespace memguard::logs {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunk = 128 * 1024;
constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";

struct ForeignFormat {
  std::string_view magic;
  const char* advice;
};
constexpr ForeignFormat kForeignFormats[] = {
    {"\x28\xb5\x2f\xfd"sv, "is packed with zstd; use `zstdcat FILE | memguard report -`"},
    {"\xfd\x37\x7a\x58\x5a\x00"sv, "is packed with xz; use `xzcat FILE | memguard report -`"},
    {"BZh91AY"sv, "is packed with bzip2; use `bzcat FILE | memguard report -`"},
    {"PK\x03\x04"sv, "is a zip archive; use `unzip -p FILE | memguard report -`"},
    {"\x7f\x45LF"sv, "is a program, not a memguard log; `memguard run -- PROGRAM` makes a log"},
};

// zlib's own gzread would silently drop a plain log that follows a packed one.
class Gzip {
 public:
  Gzip(ByteSource source, bool& packed) : input_(std::move(source)), packed_(packed) {
    constexpr int kGzipOnly = MAX_WBITS + 16;
    if (inflateInit2(&stream_, kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() { inflateEnd(&stream_); }

  size_t read(char* into, size_t capacity) {
    if (!damage_.empty()) throw ReadError("holds damaged gzip data (" + damage_ + ")");
    for (;;) {
      const std::string_view bytes = input_.peek(kGzipMagic.size());
      if (!packed_ && bytes.starts_with(kGzipMagic)) {
        inflateReset(&stream_);
        packed_ = true;
      }
      const size_t count = packed_ ? unpack(bytes, into, capacity) : pass(bytes, into, capacity);
      if (count != 0 || bytes.empty()) return count;
      if (!damage_.empty()) return read(into, capacity);
    }
  }

 private:
  // Stops before the next byte that could open a gzip member.
  size_t pass(std::string_view bytes, char* into, size_t capacity) {
    const size_t count = bytes.substr(0, bytes.find(kGzipMagic[0], 1)).copy(into, capacity);
    input_.skip(count);
    return count;
  }

  size_t unpack(std::string_view bytes, char* into, size_t capacity) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
    stream_.next_out = reinterpret_cast<Bytef*>(into);
    stream_.avail_out = capacity;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input_.skip(bytes.size() - stream_.avail_in);
    if (status == Z_STREAM_END) {
      packed_ = false;
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      // A job's other output may hold the three magic bytes by chance.
      const bool by_chance = stream_.total_out == 0 && !opens_with_gzip_;
      if (by_chance) packed_ = false;
      if (!by_chance) damage_ = stream_.msg != nullptr ? stream_.msg : zError(status);
    }
    return capacity - stream_.avail_out;
  }

  Lookahead input_;
  bool opens_with_gzip_ = input_.peek(kGzipMagic.size()).starts_with(kGzipMagic);
  z_stream stream_{};
  bool& packed_;
  std::string damage_;
};

Lookahead decoded(ByteSource raw, bool& packed) {
  Lookahead text(std::bind_front(&Gzip::read, std::make_shared<Gzip>(std::move(raw), packed)));
  const std::string_view head = text.peek(8);
  for (const ForeignFormat& format : kForeignFormats) {
    if (head.starts_with(format.magic)) throw ReadError(format.advice);
  }
  std::optional<std::endian> order = utf16_order(head);
  if (head.starts_with("{\0\"\0"sv)) order = std::endian::little;
  if (head.starts_with("\0{\0\""sv)) order = std::endian::big;
  if (!order) return text;
  return Lookahead([input = std::move(text), order](char* into, size_t capacity) mutable {
    constexpr size_t kLongestCharacter = 4;
    const std::string_view bytes =
        input.peek(kLongestCharacter).substr(0, capacity / 2);  // UTF-8 can be longer
    std::string_view rest = bytes;
    const size_t count = take_utf16(rest, *order).copy(into, capacity);
    input.skip(bytes.size() - rest.size());
    return count;
  });
}

}  // namespace

std::string_view Lookahead::peek(size_t least) {
  while (end_ - begin_ < least && !ended_) {
    if (begin_ != 0) std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    buffer_.resize(std::max(buffer_.size(), end_ + kChunk + kLinePadding));
    const size_t count = source_(buffer_.data() + end_, kChunk);
    end_ += count;
    ended_ = count == 0;
  }
  return {buffer_.data() + begin_, end_ - begin_};
}

LineReader::LineReader(ByteSource raw) : text_(decoded(std::move(raw), packed_)) {}

std::optional<Line> LineReader::next() {
  bool too_long = false;
  for (size_t wanted = 0;;) {
    const std::string_view held = text_.peek(wanted);
    line_feed_ = std::min(held.find('\n', line_feed_), held.size());
    carriage_return_ = std::min(held.find('\r', carriage_return_), held.size());
    const size_t stop = std::min(line_feed_, carriage_return_);
    const bool complete = stop < held.size();
    too_long |= stop > kMaxLineBytes;
    if (!complete && !text_.ended()) {
      if (too_long) skip(stop);
      wanted = too_long ? 1 : stop + 1;
      continue;
    }
    if (held.empty() && !too_long) return std::nullopt;

    const bool ends_crlf = after_carriage_return_ && held.starts_with('\n');
    after_carriage_return_ = complete && held[stop] == '\r';
    skip(complete ? stop + 1 : stop);
    if (!ends_crlf || too_long) return Line{held.substr(0, too_long ? 0 : stop), too_long};
  }
}

void LineReader::skip(size_t count) {
  text_.skip(count);
  for (size_t* place : {&line_feed_, &carriage_return_}) *place -= std::min(*place, count);
}

}  // namespace memguard::logs
