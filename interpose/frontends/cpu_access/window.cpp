#include "interpose/frontends/cpu_access/window.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace memguard::cpu_access {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
// No driver aligns an allocation to less.
constexpr Size kAllocationAlignment = 256;
// More separate changes than this are merged, since each copy costs microseconds.
constexpr size_t kMostRuns = 64;

const unsigned char* shown(Address address) { return static_cast<unsigned char*>(pointer_to(address)); }
bool protect(Range pages, int rights) { return mprotect(pointer_to(pages.begin), pages.size(), rights) == 0; }

// The kernel writes to closed pages as it does for a debugger, and the driver's mapping stays in place.
bool fill_in_place(Range pages, const void* bytes) {
  const int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
  if (memory < 0) return false;
  const ssize_t written = pwrite(memory, bytes, pages.size(), static_cast<off_t>(pages.begin));
  close(memory);
  return written == static_cast<ssize_t>(pages.size());
}

// For systems that forbid that: pages are filled elsewhere, and take the others' place in one step.
bool replace_with(Range pages, const void* bytes) {
  const Size size = pages.size();
  void* filled = mmap(nullptr, size, PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
  if (filled == MAP_FAILED) return false;
  std::memcpy(filled, bytes, size);
  if (mprotect(filled, size, PROT_READ) == 0 &&
      mremap(filled, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pointer_to(pages.begin)) != MAP_FAILED)
    return true;
  munmap(filled, size);
  return false;
}

}  // namespace

Window::Window(Table& table, Backend& backend, Handle context, const Record& record, Range pages)
    : table_(table),
      backend_(backend),
      context_(context),
      record_(record),
      pages_(pages),
      fetched_(new unsigned char[pages.size()]) {}

// Any thread can reach all of an open page, so it must hold every allocation that lies in it, even one that
// only the driver knows.
void Window::find_pieces() {
  for (Address at = pages_.begin; at < pages_.end;) {
    Range owner = record_.range();
    if (!owner.contains(at)) {
      const Table::View table = table_.view();
      const Record* neighbour = table.live_at(at);
      owner = neighbour != nullptr ? neighbour->range() : Range{};
    }
    if (owner.empty() && at % kAllocationAlignment == 0) {
      // ROCm 6 counts the rest of the page as part of the allocation here, yet crashes on a copy from it.
      const Range located = backend_.questions.locate(at).range;
      if (!located.intersects(record_.range())) owner = located;
    }
    if (owner.contains(at)) {
      pieces_.push_back(
          owner.clipped_to({at, at < record_.address ? std::min(record_.address, pages_.end) : pages_.end}));
      at = pieces_.back().end;
    } else {
      const Address next = (at / kAllocationAlignment + 1) * kAllocationAlignment;
      at = at < record_.address ? std::min(next, record_.address) : next;
    }
  }
}

Status Window::fetch() {
  find_pieces();
  if (!record_.range().contains(pages_)) std::memset(fetched_.get(), kFiller, pages_.size());
  Status status = 0;
  // A neighbour that cannot be read has just been freed.
  std::erase_if(pieces_, [&](Range piece) {
    const Status result = download(fetched(piece.begin), piece);
    if (piece.intersects(record_.range()) && status == 0) status = result;
    return result != 0;
  });
  return status;
}

bool Window::open() {
  if (fill_in_place(pages_, fetched_.get())) return protect(pages_, PROT_READ);
  return replaced_ = replace_with(pages_, fetched_.get());
}

bool Window::allow_stores() { return writable_ = protect(pages_, PROT_READ | PROT_WRITE); }

void Window::discard() {
  if (replaced_ &&
      mmap(pointer_to(pages_.begin), pages_.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) != MAP_FAILED)
    return;
  if (protect(pages_, PROT_NONE)) madvise(pointer_to(pages_.begin), pages_.size(), MADV_DONTNEED);
}

WriteBack Window::close() {
  WriteBack result;
  // From here on a store faults and waits, so none can slip in behind the comparison.
  if (writable_ && protect(pages_, PROT_READ)) {
    const InContext current(backend_.actions, context_);
    result.status = current.status();
    Address gap = pages_.begin;
    const auto note_strays = [&](Address end) {
      if (result.stray.empty()) result.stray = next_change({gap, end});
    };
    for (const Range piece : pieces_) {
      note_strays(piece.begin);
      // A store that ran through the gap and on into a neighbour is an overrun, not a write to that one.
      const bool overrun =
          gap < piece.begin && *shown(piece.begin - 1) != kFiller && !piece.intersects(record_.range());
      if (result.status == 0 && !overrun) result.status = send_changes(piece);
      gap = piece.end;
    }
    note_strays(pages_.end);
    // A blocking upload may return before its bytes have arrived.
    if (result.status == 0) result.status = backend_.actions.synchronize({});
  }
  discard();
  return result;
}

// The first run of bytes that differ from those fetched; empty if there is none.
Range Window::next_change(Range within) const {
  constexpr Size kStride = 256;
  Address begin = within.begin;
  while (within.end - begin >= kStride && std::memcmp(shown(begin), fetched(begin), kStride) == 0)
    begin += kStride;
  while (begin < within.end && *shown(begin) == *fetched(begin)) ++begin;
  Address end = begin;
  while (end < within.end && *shown(end) != *fetched(end)) ++end;
  return {begin, end};
}

Status Window::send_changes(Range piece) {
  std::vector<Range> runs;
  for (Range run = next_change(piece); !run.empty() && runs.size() <= kMostRuns;
       run = next_change({run.end, piece.end}))
    runs.push_back(run);
  if (runs.empty()) return 0;
  table_.mark_written(piece);
  if (runs.size() > kMostRuns) return send_merged({runs.front().begin, piece.end});
  for (const Range run : runs) {
    if (const Status status = upload(run, shown(run.begin))) return status;
  }
  return 0;
}

// Lays the changed bytes over what the device holds now, which another thread or process may have written
// since the fetch.
Status Window::send_merged(Range span) {
  while (*shown(span.end - 1) == *fetched(span.end - 1)) --span.end;
  const std::unique_ptr<unsigned char[]> merged(new unsigned char[span.size()]);
  if (const Status status = download(merged.get(), span)) return status;
  using Bytes = unsigned char __attribute__((vector_size(16)));
  const auto merge = [&](Size offset, auto now) {
    auto before = now;
    auto device = now;
    std::memcpy(&now, shown(span.begin + offset), sizeof now);
    std::memcpy(&before, fetched(span.begin + offset), sizeof now);
    std::memcpy(&device, &merged[offset], sizeof now);
    device = now != before ? now : device;
    std::memcpy(&merged[offset], &device, sizeof now);
  };
  Size done = 0;
  for (; span.size() - done >= sizeof(Bytes); done += sizeof(Bytes)) merge(done, Bytes{});
  for (; done < span.size(); ++done) merge(done, uint8_t{});
  return upload(span, merged.get());
}

Status Window::download(void* to, Range from) {
  return backend_.actions.issue_labelled(
      {{address_of(to), Claim::host}, {from.begin, Claim::device}, {from.size()}});
}

// The driver would take the open page's own address for the device's, so the bytes go through `fetched_`.
Status Window::upload(Range to, const void* from) {
  std::memcpy(fetched(to.begin), from, to.size());
  return backend_.actions.issue_labelled(
      {{to.begin, Claim::device}, {address_of(fetched(to.begin)), Claim::host}, {to.size()}});
}

}  // namespace memguard::cpu_access
