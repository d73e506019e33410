#include "analysis/order/command_ring.h"

namespace memguard {

void CommandRing::make_room(size_t accesses, Tick retired) {
  constexpr size_t kFewestCommands = 128;
  constexpr size_t kSmallestChunk = 384;
  constexpr size_t kSpareChunks = 4;
  oldest_ = std::max(oldest_, std::min<Tick>(retired, tick) + 1);
  const size_t capacity = std::clamp(std::bit_ceil(2 * (tick + 1 - oldest_)), kFewestCommands, kMostCommands);
  if (capacity > mask_ + 1) {
    auto more = std::make_unique<Command[]>(capacity);
    for (Tick number = oldest_; number <= tick; ++number) more[number & (capacity - 1)] = (*this)[number];
    commands_ = std::move(more);
    mask_ = capacity - 1;
  }
  const size_t most_kept = mask_ - mask_ / 8;
  if (tick + 1 - oldest_ > most_kept) oldest_ = tick + 1 - most_kept;

  if (static_cast<size_t>(limit_ - cursor_) < accesses) {
    const size_t size = std::max(accesses, kSmallestChunk);
    if (!chunks_.empty()) chunks_.back().last = tick;
    // The oldest is used again. Marks come unevenly, so a few more that are retired stay too.
    Chunk next;
    const auto is_oldest_spare = [&] {
      const size_t kept = next.accesses.empty() ? 0 : kSpareChunks;
      return kept < chunks_.size() && chunks_[kept].last < oldest_;
    };
    for (; is_oldest_spare() || (!chunks_.empty() && chunked_ + size > kMostAccesses); chunks_.pop_front()) {
      oldest_ = std::max(oldest_, chunks_[0].last + 1);
      chunked_ -= chunks_[0].accesses.size();
      if (chunks_[0].accesses.size() == size) next = std::move(chunks_[0]);
    }
    cursor_ = limit_ = nullptr;
    next.accesses.resize(size);
    cursor_ = chunks_.emplace_back(std::move(next)).accesses.data();
    limit_ = cursor_ + size;
    chunked_ += size;
  }
  while (!rows_.empty() && rows_[0].first < oldest_) rows_.pop_front();
  room_until_ = oldest_ + mask_;
}

std::optional<Rows> CommandRing::rows_of(Tick command, const MemoryAccess& access) const {
  if (access.rows == 0) return std::nullopt;
  return std::ranges::lower_bound(rows_, command, {}, &decltype(rows_)::value_type::first)
      ->second[access.rows - 1];
}

}  // namespace memguard
