// Roughly where a stream's accesses lie, so that they are indexed only if another stream comes near.
#pragma once

#include <boost/container/static_vector.hpp>

#include "analysis/order/accesses/access_index.h"

namespace memguard {

class Outline {
 public:
  void add(const MemoryAccess& access) {
    Spans& spans = access.how == MemoryAccess::How::read ? reads_ : others_;
    const Range place = AccessIndex::place_of(access);
    all_ = around(all_, place);
    const auto gap = [&](Range span) { return distance(span, place); };
    const auto nearest = std::ranges::min_element(spans, {}, gap);
    if (spans.size() < kSpans && (spans.empty() || gap(*nearest) != 0)) return spans.push_back(place);
    *nearest = around(*nearest, place);
  }
  // False only if the index would find none of them there.
  bool may_have(unsigned kinds, Range range) const {
    const auto meets = [&](Range span) { return span.intersects(range); };
    return meets(all_) && (std::ranges::any_of(others_, meets) ||
                           ((kinds & AccessIndex::kReads) != 0 && std::ranges::any_of(reads_, meets)));
  }

 private:
  // Enough for a stream's own part of a few buffers.
  static constexpr size_t kSpans = 4;
  using Spans = boost::container::static_vector<Range, kSpans>;

  static Range around(Range a, Range b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

  Range all_{kLastAddress, 0};
  Spans others_;
  Spans reads_;
};

}  // namespace memguard
