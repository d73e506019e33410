// ROCm 7's batch copies. The runtime carries out the entries before a bad one; memguard judges all of them
// first.
#include <algorithm>

#include "interpose/engine/transfers.h"
#include "interpose/frontends/hip/backend.h"
#include "interpose/frontends/hip/translation.h"

namespace memguard::hip {
namespace {

std::optional<BatchEntry> batch_entry(Transfer transfer, SourceOrder order, unsigned flags,
                                      StreamHandle stream) {
  if ((flags & ~BatchAttributes::kHints) != 0) return std::nullopt;
  transfer.stream = {address_of(stream), false};
  ThreadState& thread = *t_thread;
  const bool clear_of_peers = clear_quickly(*thread.table, thread.ranges, transfer, true).clear;
  return BatchEntry{transfer, order == kDuringCall, !clear_of_peers || doubts_reach(thread, transfer)};
}

Status linear_batch(const Route& call, void** to, void** from, size_t* sizes, size_t count,
                    BatchAttributes* attributes, size_t* first_entries, size_t attribute_count,
                    size_t* failed_entry, StreamHandle stream) {
  const auto forward = [&] {
    return call(to, from, sizes, count, attributes, first_entries, attribute_count, failed_entry, stream);
  };
  const auto entry_at = [&](size_t entry) -> std::optional<BatchEntry> {
    if (to == nullptr || from == nullptr || sizes == nullptr || !layouts_are_known()) return std::nullopt;
    if (attribute_count != 0 && (attributes == nullptr || first_entries == nullptr)) return std::nullopt;
    const ptrdiff_t begun =
        std::upper_bound(first_entries, first_entries + attribute_count, entry) - first_entries;
    const BatchAttributes own = begun != 0 ? attributes[begun - 1] : BatchAttributes{kInStreamOrder};
    return batch_entry(copy(to[entry], from[entry], sizes[entry], kInferred), own.order, own.flags, stream);
  };
  const Scope scope;
  return scope ? guard_batch(scope.thread(), call, {address_of(stream), false}, count, entry_at, forward,
                             failed_entry)
               : forward();
}

Status box_batch(const Route& call, size_t count, BatchCopy3D* entries, size_t* failed_entry,
                 unsigned long long flags, StreamHandle stream) {
  const auto forward = [&] { return call(count, entries, failed_entry, flags, stream); };
  const auto entry_at = [&](size_t index) -> std::optional<BatchEntry> {
    if (entries == nullptr || flags != 0 || !layouts_are_known()) return std::nullopt;
    const BatchCopy3D& entry = entries[index];
    if (entry.source.type != BatchCopy3D::End::kPointer ||
        entry.destination.type != BatchCopy3D::End::kPointer)
      return std::nullopt;
    const Extent extent{entry.extent.width, entry.extent.height, entry.extent.depth};
    const auto end = [&](const BatchCopy3D::End& side) {
      return Endpoint{address_of(side.pointer), Claim::unified,
                      side.row_length != 0 ? side.row_length : extent.width, side.layer_height};
    };
    return batch_entry(boxed(end(entry.destination), end(entry.source), extent), entry.order, entry.flags,
                       stream);
  };
  const Scope scope;
  return scope ? guard_batch(scope.thread(), call, {address_of(stream), false}, count, entry_at, forward,
                             failed_entry)
               : forward();
}

}  // namespace

MEMGUARD_HIP_ENTRY(hipMemcpyBatchAsync, linear_batch);
MEMGUARD_HIP_ENTRY(hipMemcpy3DBatchAsync, box_batch);

}  // namespace memguard::hip
