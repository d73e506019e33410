#include "analysis/logs/bytes.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "analysis/text.h"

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

class DescriptorSource final : public ByteSource {
 public:
  DescriptorSource(int descriptor, std::function<void(size_t)> on_read)
      : descriptor_(descriptor), on_read_(std::move(on_read)) {}

  size_t read(char* into, size_t capacity) override {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, into, capacity));
    if (count < 0) throw ReadError(std::string("cannot be read: ") + std::strerror(errno));
    if (on_read_) on_read_(count);
    return count;
  }

 private:
  int descriptor_;
  std::function<void(size_t)> on_read_;
};

// A source whose next bytes can be looked at.
class Lookahead final : public ByteSource {
 public:
  explicit Lookahead(std::unique_ptr<ByteSource> source) : source_(std::move(source)), buffer_(kChunk) {}

  // At least `least` bytes, unless the input ends first.
  std::string_view peek(size_t least) {
    while (end_ - begin_ < least && !ended_) {
      std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
      const size_t count = source_->read(buffer_.data() + end_, buffer_.size() - end_);
      end_ += count;
      ended_ = count == 0;
    }
    return {buffer_.data() + begin_, end_ - begin_};
  }
  void skip(size_t count) { begin_ += count; }

  size_t read(char* into, size_t capacity) override {
    if (begin_ == end_ && !ended_) return source_->read(into, capacity);
    const size_t count = peek(0).copy(into, capacity);
    skip(count);
    return count;
  }
  bool cut_short() const override { return source_->cut_short(); }

 private:
  std::unique_ptr<ByteSource> source_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ended_ = false;
};

// zlib's own gzread would silently drop a plain log that follows a packed one.
class GzipSource final : public ByteSource {
 public:
  explicit GzipSource(std::unique_ptr<ByteSource> source) : input_(std::move(source)) {
    constexpr int kGzipOnly = MAX_WBITS + 16;
    if (inflateInit2(&stream_, kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

  size_t read(char* into, size_t capacity) override {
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
  bool cut_short() const override { return packed_; }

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
    stream_.avail_out = capacity = std::min(capacity, kChunk);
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
  bool packed_ = false;
  std::string damage_;
};

class Utf16Source final : public ByteSource {
 public:
  Utf16Source(std::unique_ptr<Lookahead> input, std::endian order)
      : input_(std::move(input)), order_(order) {}

  size_t read(char* into, size_t capacity) override {
    constexpr size_t kLongestCharacter = 4;
    const std::string_view bytes =
        input_->peek(kLongestCharacter).substr(0, capacity / 2);  // UTF-8 can be longer
    std::string_view rest = bytes;
    const size_t count = take_utf16(rest, order_).copy(into, capacity);
    input_->skip(bytes.size() - rest.size());
    return count;
  }
  bool cut_short() const override { return input_->cut_short(); }

 private:
  std::unique_ptr<Lookahead> input_;
  std::endian order_;
};

}  // namespace

std::unique_ptr<ByteSource> descriptor_source(int descriptor, std::function<void(size_t)> on_read) {
  return std::make_unique<DescriptorSource>(descriptor, std::move(on_read));
}

std::unique_ptr<ByteSource> decoded(std::unique_ptr<ByteSource> raw) {
  auto text = std::make_unique<Lookahead>(std::make_unique<GzipSource>(std::move(raw)));
  const std::string_view head = text->peek(8);
  for (const ForeignFormat& format : kForeignFormats) {
    if (head.starts_with(format.magic)) throw ReadError(format.advice);
  }
  std::optional<std::endian> order = utf16_order(head);
  if (head.starts_with("{\0\"\0"sv)) order = std::endian::little;
  if (head.starts_with("\0{\0\""sv)) order = std::endian::big;
  if (order) return std::make_unique<Utf16Source>(std::move(text), *order);
  return text;
}

}  // namespace memguard::logs
