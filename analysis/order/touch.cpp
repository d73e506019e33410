#include "analysis/order/touch.h"

namespace memguard {
namespace {

using How = Touch::How;

bool share_bytes(const Touch& a, const Touch& b) {
  if (!a.bytes.intersects(b.bytes)) return false;
  if (a.rows && b.rows) return a.rows->intersects(*b.rows);
  return a.rows ? a.rows->touches(b.bytes) : !b.rows || b.rows->touches(a.bytes);
}

// A kernel may use any part of the block that it points into.
bool may_share_bytes(const Touch& a, const Touch& b) {
  if (a.exact() && b.exact()) return share_bytes(a, b);
  return (a.exact() ? a.bytes : a.owner).intersects(b.exact() ? b.bytes : b.owner);
}

// They name one address, and `pointer` is a kernel's.
std::optional<Cause> conflict_with_pointer(const Touch& pointer, const Touch& other) {
  if (other.how == How::write && other.bytes.size() <= kFlagSize && pointer.how != How::output)
    return std::nullopt;
  if (other.how == How::write && (other.whole || pointer.tensor)) return Cause::pointer_into_written;
  if (pointer.how == How::output || other.how == How::output) return Cause::learned_output;
  return std::nullopt;
}

}  // namespace

std::optional<Cause> conflict(const Touch& earlier, const Touch& later) {
  if (later.how == How::end)
    return share_bytes(earlier, later) ? std::optional(Cause::ended_under_work) : std::nullopt;
  if (earlier.block != later.block && earlier.block != 0 && later.block != 0) {
    const bool reused =
        earlier.owner.intersects(later.owner) && later.writes() && may_share_bytes(earlier, later);
    return reused ? std::optional(Cause::reused_under_work) : std::nullopt;
  }
  if (earlier.exact() && later.exact()) {
    const bool races = (earlier.writes() || later.writes()) && share_bytes(earlier, later);
    return races ? std::optional(Cause::same_bytes) : std::nullopt;
  }
  if (share_bytes(earlier, later)) {
    const auto cause =
        earlier.exact() ? conflict_with_pointer(later, earlier) : conflict_with_pointer(earlier, later);
    if (cause) return cause;
  }
  if (later.awaited && earlier.owner == later.owner) return Cause::download_too_early;
  return std::nullopt;
}

Rule rule_of(Cause cause) {
  if (cause == Cause::ended_under_work || cause == Cause::reused_under_work) return Rule::ended_in_use;
  return cause == Cause::source_changed || cause == Cause::cpu_under_copy ? Rule::host_race
                                                                          : Rule::stream_race;
}

}  // namespace memguard
