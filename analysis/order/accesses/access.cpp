#include "analysis/order/accesses/access.h"

namespace memguard {
namespace {

using How = MemoryAccess::How;

bool share_bytes(const Contender& a, const Contender& b) {
  if (a.rows && b.rows) return a.rows->intersects(*b.rows);
  return a.touches(b.access.bytes) && b.touches(a.access.bytes);
}

bool is_flag(const Contender& copy, const Contender& kernel) {
  return kernel.opaque && copy.kernel == nullptr && copy.access.bytes.size() <= kFlagSize;
}

// PyTorch sets its generator's seed in a graph's capture stream, and at each replay in the current one.
bool set_one_word(const Contender& a, const Contender& b) {
  return a.kernel != nullptr && a.kernel == b.kernel && a.access.how == b.access.how &&
         a.access.bytes == b.access.bytes && a.access.bytes.size() == kFlagSize;
}

// A base pointer says nothing of the part that its kernel uses, and an interior one says where that begins.
bool writes_under(const Contender& writer, const Contender& pointer) {
  const MemoryAccess& written = writer.access;
  const MemoryAccess& given = pointer.access;
  if (written.how != How::write || given.is_known() || is_flag(writer, pointer)) return false;
  return (!writer.rows && written.bytes.contains(given.bytes)) ||
         (written.address == given.address && given.address != given.bytes.begin);
}

// Nothing reads a block that was never written. One kernel may well write its parts on several streams.
bool uses_output(const Contender& first, const Contender& other) {
  const Address output = first.access.address;
  if (!first.access.has(MemoryAccess::kFirstUse) || first.kernel == other.kernel || is_flag(other, first))
    return false;
  return other.access.is_known() ? other.touches({output, output + 1}) : other.access.address == output;
}

}  // namespace

std::optional<Cause> conflict(const Contender& earlier, const Contender& later, bool reused) {
  const auto cause_if = [](bool holds, Cause cause) { return holds ? std::optional(cause) : std::nullopt; };
  const MemoryAccess& old = earlier.access;
  const MemoryAccess& now = later.access;
  if (old.how == How::hint || now.how == How::hint) return std::nullopt;
  if (now.how == How::end)
    return cause_if(old.is_known() ? earlier.touches(now.bytes) : now.bytes.contains(old.address),
                    Cause::ended_under_work);
  if (reused)
    return cause_if(
        (now.how == How::write || now.has(MemoryAccess::kFirstUse)) && share_bytes(earlier, later),
        Cause::reused_under_work);
  if (old.is_known() && now.is_known())
    return cause_if(
        (old.may_write() || now.may_write()) && share_bytes(earlier, later) && !set_one_word(earlier, later),
        Cause::same_bytes);
  if (writes_under(earlier, later) || writes_under(later, earlier)) return Cause::pointer_into_written;
  if (uses_output(earlier, later)) return Cause::first_use;
  return cause_if(now.has(MemoryAccess::kAwaited) && old.how == How::pointer &&
                      old.bytes.contains(now.address) && !is_flag(later, earlier),
                  Cause::download_too_early);
}

bool may_meet(const Contender& a, const Contender& b) {
  if (a.access.how == How::hint || b.access.how == How::hint) return false;
  if (a.access.is_known() && b.access.is_known()) return share_bytes(a, b);
  const auto names = [](const Contender& pointer, const Contender& other) {
    const Address address = pointer.access.address;
    return other.access.is_known() ? other.touches({address, address + 1}) : other.access.address == address;
  };
  return a.access.is_known() ? names(b, a) : names(a, b);
}

Rule rule_of(Cause cause) {
  if (cause == Cause::missed_capture) return Rule::not_captured;
  if (cause == Cause::ended_under_work || cause == Cause::reused_under_work) return Rule::ended_in_use;
  return cause == Cause::source_changed || cause == Cause::cpu_under_copy ? Rule::host_race
                                                                          : Rule::stream_race;
}

}  // namespace memguard
