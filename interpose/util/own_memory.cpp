#include "interpose/util/own_memory.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

namespace memguard {
namespace {

constexpr Size kPage = 4096;  // the smallest that any system has

// For sandboxes that forbid process_vm_readv.
bool copy_through_pipe(void* destination, const void* source, size_t size) {
  std::array<int, 2> ends{};
  // With no way to probe, "not there" would be a guess, and a guess must not refuse a call.
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw std::system_error(errno, std::generic_category(), "no way to probe memory");
  const auto wanted = static_cast<ssize_t>(size);
  const bool copied = write(ends[1], source, size) == wanted && read(ends[0], destination, size) == wanted;
  close(ends[0]);
  close(ends[1]);
  return copied;
}

}  // namespace

bool copy_without_fault(void* destination, const void* source, size_t size) {
  const iovec to{destination, size};
  const iovec from{const_cast<void*>(source), size};
  const ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  if (copied >= 0 || errno == EFAULT) return copied == static_cast<ssize_t>(size);
  return copy_through_pipe(destination, source, size);
}

bool host_can_read(Address address) {
  char byte = 0;
  return copy_without_fault(&byte, pointer_to(address), 1);
}

// A write is probed by copying a byte onto itself. It is one that the call is about to overwrite.
std::optional<Address> OwnMemory::first_without(Access access, const Rows& rows, Range part) const {
  const Address end = std::min(part.end, rows.span().end);
  for (Address at = rows.next_byte(part.begin); at < end;
       at = rows.next_byte(Range::of(at - at % kPage, kPage).end)) {
    if (access == Access::write ? !copy_without_fault(pointer_to(at), pointer_to(at), 1) : !host_can_read(at))
      return at;
  }
  return std::nullopt;
}

bool OwnMemory::all_bytes_equal(const Rows& rows) const {
  std::vector<unsigned char> page(kPage);
  std::optional<unsigned char> first;
  for (Address at = rows.span().begin; at < rows.span().end;) {
    const Range read = Range::of(at, kPage - at % kPage).clipped_to(rows.span());
    if (!copy_without_fault(page.data(), pointer_to(at), read.size())) return false;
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

std::optional<Address> OwnMemory::pointer_at(Address address) const {
  Address value = 0;
  return copy_without_fault(&value, pointer_to(address), sizeof value) ? std::optional(value) : std::nullopt;
}

}  // namespace memguard
