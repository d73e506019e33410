#include "interpose/util/own_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string>

namespace memguard {
namespace {

constexpr Size kPage = 4096;  // the smallest that any system has

// What goes through a pipe is read by the kernel, which answers a bad address with an error.
class Pipe {
 public:
  Pipe() : open_(pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK) == 0) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) {
      if (open_) close(end);
    }
  }

  bool copy(void* destination, const void* source, size_t size) const {
    const auto wanted = static_cast<ssize_t>(size);
    return open_ && write(ends_[1], source, size) == wanted && read(ends_[0], destination, size) == wanted;
  }

 private:
  std::array<int, 2> ends_{};
  bool open_;
};

// From "7f40a0000000-7f40a0200000 rw-p ...".
HostMapping mapping_in(std::string_view line) {
  HostMapping mapping;
  const char* dash = std::from_chars(line.begin(), line.end(), mapping.range.begin, 16).ptr;
  const char* space = std::from_chars(dash + 1, line.end(), mapping.range.end, 16).ptr;
  mapping.access = space[2] == 'w' ? Access::write : space[1] == 'r' ? Access::read : Access::none;
  return mapping;
}

}  // namespace

Size page_size() { return static_cast<Size>(getpagesize()); }

Range pages_of(Range range) {
  const Size page = page_size();
  return {range.begin / page * page, (range.end + page - 1) / page * page};
}

bool copy_without_fault(void* destination, const void* source, size_t size) {
  return Pipe().copy(destination, source, size);
}

std::optional<std::vector<HostMapping>> host_mappings(Range range) {
  // The process's own list is empty once its main thread has ended. Linux 3.10 has no other.
  int list = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  if (list < 0) list = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (list < 0) return std::nullopt;
  const std::unique_ptr<int, void (*)(int*)> closer(&list, [](int* descriptor) { close(*descriptor); });

  std::optional<std::vector<HostMapping>> found;
  std::string line;
  std::vector<char> text(kPage);
  for (ssize_t got = 0; (got = read(list, text.data(), text.size())) != 0;) {
    if (got < 0) return std::nullopt;
    for (const char letter : std::string_view(text.data(), got)) {
      line += letter;
      if (letter != '\n') continue;
      const HostMapping mapping = mapping_in(line);
      line.clear();
      if (!found) found.emplace();
      if (mapping.range.intersects(range)) found->push_back(mapping);
      if (mapping.range.end >= range.end) return found;
    }
  }
  return found;
}

std::optional<std::span<const HostMapping>> HostMappings::touching(Range range) {
  if (range.end > read_up_to_) {
    read_up_to_ = read_up_to_ == 0 ? range.end : kLastAddress;
    list_ = host_mappings({0, read_up_to_});
  }
  if (!list_) return std::nullopt;
  const auto first = std::partition_point(list_->begin(), list_->end(), [&](const HostMapping& mapping) {
    return mapping.range.end <= range.begin;
  });
  const auto last = std::partition_point(
      first, list_->end(), [&](const HostMapping& mapping) { return mapping.range.begin < range.end; });
  return std::span<const HostMapping>(first, last);
}

std::optional<Address> HostMappings::first_without(Access access, const Rows& rows, Range part) {
  part = part.clipped_to(rows.span());
  Address at = rows.next_byte(part.begin);
  const std::span<const HostMapping> mappings = touching(part).value_or(std::span<const HostMapping>());
  for (const HostMapping& mapping : mappings) {
    if (mapping.range.contains(at) && mapping.access >= access) at = rows.next_byte(mapping.range.end);
  }
  return at < part.end ? std::optional(at) : std::nullopt;
}

bool all_bytes_equal(const Rows& rows) {
  const Pipe pipe;
  std::vector<unsigned char> page(kPage);
  std::optional<unsigned char> first;
  for (Address at = rows.span().begin; at < rows.span().end;) {
    const Range read = Range::of(at, kPage - at % kPage).clipped_to(rows.span());
    if (!pipe.copy(page.data(), pointer_to(at), read.size())) return false;
    if (!first) first = page[0];
    while (at < read.end) {
      const Address end = std::min(read.end, rows.end_of_row_at(at));
      const unsigned char* bytes = page.data() + (at - read.begin);
      if (std::any_of(bytes, bytes + (end - at), [&](unsigned char byte) { return byte != *first; }))
        return false;
      at = rows.next_byte(end);
    }
  }
  return true;
}

}  // namespace memguard
