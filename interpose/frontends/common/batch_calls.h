// Handlers for batch copies. `Api` gives a vendor's types, and reads an entry as that vendor does.
#pragma once

#include <algorithm>

#include "interpose/calls/copy_calls.h"
#include "interpose/frontends/common/batch_abi.h"

namespace memguard {

// `FailedIndex` is the parameter that CUDA 13 dropped.
template <class Api, class... FailedIndex>
struct BatchCalls {
  using Pointer = typename Api::Pointer;
  using StreamType = typename Api::StreamType;

  // Attribute k holds from entry starts[k] on.
  static Status linear(const Route& call, Pointer* to, Pointer* from, size_t* sizes, size_t count,
                       batch_abi::BatchAttributes* attributes, size_t* starts, size_t attribute_count,
                       FailedIndex... failed, StreamType stream) {
    return guard_linear(
        call, to, from, sizes, count, attributes, {starts, attribute_count}, stream, failed...,
        [&] { return call(to, from, sizes, count, attributes, starts, attribute_count, failed..., stream); });
  }

  static Status boxes(const Route& call, size_t count, batch_abi::BatchCopy3D* entries, FailedIndex... failed,
                      unsigned long long flags, StreamType stream) {
    return guard_boxes(call, count, entries, flags, stream, failed...,
                       [&] { return call(count, entries, failed..., flags, stream); });
  }

  static Status guard_linear(const Route& call, const Pointer* to, const Pointer* from, const size_t* sizes,
                             size_t count, const batch_abi::BatchAttributes* attributes,
                             std::span<const size_t> starts, StreamType handle, FailedIndex... failed,
                             FunctionRef<Status()> forward) {
    const Scope scope;
    if (!scope) return forward();
    const Stream stream{address_of(handle), false, call.per_thread};
    const bool sound = to != nullptr && from != nullptr && sizes != nullptr &&
                       (starts.empty() || (attributes != nullptr && starts.data() != nullptr)) &&
                       Api::takes(starts, count);
    const auto entry_at = [&](size_t i) -> std::optional<BatchEntry> {
      if (!sound) return std::nullopt;
      const ptrdiff_t begun = std::ranges::upper_bound(starts, i) - starts.begin();
      const auto own =
          begun != 0 ? attributes[begun - 1] : batch_abi::BatchAttributes{batch_abi::kInStreamOrder};
      return Api::entry({{address_of(to[i])}, {address_of(from[i])}, {sizes[i]}, stream}, own.order,
                        own.flags);
    };
    return guard_batch(scope.thread(), call, stream, count, entry_at, forward, index_in(failed...));
  }

  static Status guard_boxes(const Route& call, size_t count, const batch_abi::BatchCopy3D* entries,
                            unsigned long long flags, StreamType handle, FailedIndex... failed,
                            FunctionRef<Status()> forward) {
    const Scope scope;
    if (!scope) return forward();
    const Stream stream{address_of(handle), false, call.per_thread};
    const auto entry_at = [&](size_t i) -> std::optional<BatchEntry> {
      std::optional<Transfer> box = entries != nullptr && flags == 0 ? Api::box(entries[i]) : std::nullopt;
      if (!box) return std::nullopt;
      box->stream = stream;
      return Api::entry(*box, entries[i].order, entries[i].flags);
    };
    return guard_batch(scope.thread(), call, stream, count, entry_at, forward, index_in(failed...));
  }

  static size_t* index_in(size_t* failed = nullptr) { return failed; }
};

}  // namespace memguard
