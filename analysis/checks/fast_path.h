// Clears the copies that need no judging: each side lies in one live, accessible range, and within its block
// if it begins in one; or in pageable host memory. It allocates nothing, makes no system call, and writes
// only the calling thread's own cache.
#pragma once

#include <array>
#include <atomic>

#include "analysis/core/geometry.h"
#include "analysis/memory/table.h"

namespace memguard {

// One thread's most recent ranges. Each is checked by its own stamp, so other threads' allocations leave it
// valid.
class RangeCache {
 public:
  // The flags of the one range that holds all of `span`, or 0.
  [[gnu::always_inline]] uint32_t flags_of(const Table& table, Range span) {
#pragma GCC unroll 8
    for (const Line& line : lines_) {
      if (span.begin - line.begin >= line.size) continue;
      if (line.stamp->load(std::memory_order_acquire) != line.stamp_value) break;
      return span.end - line.begin <= line.size || (line.flags & flag::kPageable) != 0 ? line.flags : 0;
    }
    return refill(table, span);
  }

  // The range that holds `address`; empty if there is none. One that has ended has no flags.
  [[gnu::always_inline]] Table::Entry find(const Table& table, Address address) {
    for (const Line& line : lines_) {
      if (address - line.begin >= line.size) continue;
      if (line.stamp->load(std::memory_order_acquire) != line.stamp_value) break;
      return {{line.begin, line.begin + line.size}, kNoRecord, line.flags};
    }
    return look_up(table, address);
  }

  // Pageable memory below this address is not cleared.
  Address lowest_pageable = kNullPageEnd;

 private:
  struct Line {
    Address begin = 0;
    Size size = 0;
    const std::atomic<uint32_t>* stamp = nullptr;
    uint32_t stamp_value = 0;
    uint32_t flags = 0;
  };

  [[gnu::noinline]] uint32_t refill(const Table& table, Range span);
  Table::Entry look_up(const Table& table, Address address);

  std::array<Line, 8> lines_{};
  size_t victim_ = 0;
};

struct Clearance {
  bool clear = false;
  bool first_write = false;  // the caller must mark the destination as written, if the call succeeds
  BothSides<uint32_t> flags;
};

// With `watch_peers`, a copy between two devices is not cleared.
[[gnu::always_inline]] inline Clearance clear_quickly(const Table& table, RangeCache& cache,
                                                      const Transfer& transfer, bool watch_peers) {
  const Extent& extent = transfer.extent;
  if (extent.empty()) return {true};
  BothSides<Range> spans;
  BothSides<uint32_t> flags;
  const auto is_clear = [&](Side side) __attribute__((always_inline)) {
    if (!transfer.addresses(side)) return true;
    const Endpoint& endpoint = transfer[side];
    const Checked end = bounds_of(endpoint, extent).end;
    if (end.overflowed()) return false;
    spans[side] = {endpoint.base, end.saturated()};
    const bool may_be_host = endpoint.claim != Claim::device;
    if (may_be_host && !table.may_hold(endpoint.base)) return endpoint.base >= cache.lowest_pageable;
    flags[side] = cache.flags_of(table, spans[side]);
    if ((flags[side] & flag::kHost) != 0 && ((flags[side] & flag::kStale) != 0 || table.lags_behind_unmaps()))
      return false;
    const uint32_t wanted = flag::right(access_of(side));
    const uint32_t watched = flag::kImported | (extent.linear() ? flag::kPadded : 0);
    return (flags[side] & (wanted | watched)) == wanted ||
           (may_be_host && flags[side] == flag::kPageable && endpoint.base >= cache.lowest_pageable);
  };
  if (!is_clear(Side::destination) || !is_clear(Side::source) || spans.source.intersects(spans.destination))
    return {};
  if (((flags.source | flags.destination) & flag::kPool) != 0) [[unlikely]] {
    const auto in_block = [&](Side side) __attribute__((always_inline)) {
      return (flags[side] & flag::kPool) == 0 ||
             table.blocks_clear({bounds_of(transfer[side], extent).first.saturated(), spans[side].end});
    };
    if (!in_block(Side::source) || !in_block(Side::destination)) return {};
  }
  if (watch_peers) {
    const int from = flag::device(flags.source);
    const int to = flag::device(flags.destination);
    if (from != to && from != kNoDevice && to != kNoDevice) return {};
  }
  return {true, (flags.destination & flag::kUnwritten) != 0, flags};
}

}  // namespace memguard
