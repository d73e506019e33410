// Finds pending accesses by their bytes. It has only those of streams that another has had to search.
#pragma once

#include <array>
#include <map>

#include "analysis/order/stream_state.h"

namespace memguard {

class AccessIndex {
 public:
  struct Item {
    Contender contender;
    Issuer issuer;
    uint64_t serial = 0;
    Tick tick = 0;
    StreamId stream = 0;
    bool judged = true;
  };
  enum Kind : unsigned { kReads = 1, kWrites = 2, kPointers = 4, kAll = 7 };
  enum class Next : uint8_t { keep, erase, stop };

  // A pointer into a plain allocation stands at its own address: a whole program may use just one.
  static Range place_of(const MemoryAccess& access) {
    const bool by_bytes =
        access.is_known() || access.how == MemoryAccess::How::end || access.has(MemoryAccess::kInBlock);
    return by_bytes ? access.bytes : Range{access.address, access.address + 1};
  }

  // It takes the place of its stream's earlier access of the same kind to the same bytes.
  void add(const Item& item) {
    const MemoryAccess& access = item.contender.access;
    const Range place = place_of(access);
    const size_t kind = access.is_known() ? static_cast<size_t>(access.how) : 2;
    const unsigned level = (std::bit_width(place.size() - 1) + 1) / 2;
    Items& items = items_[kind][level];
    levels_[kind] |= uint64_t{1} << level;
    const Key key{place.begin, item.stream, place.end, access.address};
    auto same = items.lower_bound(key);
    for (; same != items.end() && same->first == key; ++same) {
      const Contender& old = same->second.contender;
      if (old.access.how == access.how && old.access.traits == access.traits &&
          old.opaque == item.contender.opaque && old.rows == item.contender.rows &&
          same->second.judged == item.judged) {
        same->second = item;
        return;
      }
    }
    items.emplace_hint(same, key, item);
    ++size_;
  }

  template <class Visit>
  void each(unsigned kinds, Range range, const Visit& visit) {
    for (size_t kind = 0; kind < items_.size(); ++kind) {
      for (uint64_t left = (kinds >> kind & 1) != 0 ? levels_[kind] : 0; left != 0; left &= left - 1) {
        const int level = std::countr_zero(left);
        Items& items = items_[kind][level];
        const Size reach = level < 32 ? (Size{1} << 2 * level) - 1 : kLastAddress;
        auto at = items.lower_bound({range.begin - std::min(range.begin, reach), 0, 0, 0});
        while (at != items.end() && at->first.begin < range.end) {
          const Next next = at->first.end > range.begin ? visit(at->second) : Next::keep;
          if (next == Next::stop) return;
          size_ -= next == Next::erase;
          at = next == Next::erase ? items.erase(at) : std::next(at);
        }
        if (items.empty()) levels_[kind] &= ~(uint64_t{1} << level);
      }
    }
  }
  size_t size() const { return size_; }

 private:
  struct Key {
    Address begin;  // with `end`, its place
    StreamId stream;
    Address end;
    Address address;

    bool operator==(const Key&) const = default;
    [[gnu::always_inline]] bool operator<(const Key& other) const {
      if (begin != other.begin) [[likely]] {
        return begin < other.begin;
      }
      return std::tie(stream, end, address) < std::tie(other.stream, other.end, other.address);
    }
  };
  using Items = std::multimap<Key, Item>;

  // A level has those of up to 4^level bytes, so that a search knows how far back to begin.
  std::array<std::array<Items, 33>, 3> items_;
  std::array<uint64_t, 3> levels_{};
  size_t size_ = 0;
};

}  // namespace memguard
