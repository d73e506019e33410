// The entry points that copy or fill.
#include "interpose/engine/hooks.h"
#include "interpose/frontends/common/batch_calls.h"
#include "interpose/frontends/hip/backend.h"
#include "interpose/frontends/hip/captures.h"
#include "interpose/frontends/hip/translation.h"

namespace memguard::hip {
namespace {

Transfer copy_and_wait(void* to, const void* from, size_t size, CopyKind kind, StreamHandle stream) {
  Transfer transfer = copy(to, from, size, kind);
  transfer.stream.handle = address_of(stream);
  return transfer;
}

template <CopyKind kKind>
Transfer directed(void* to, const void* from, size_t size) {
  return copy(to, from, size, kKind);
}

// The runtime takes the devices from the pointers.
Transfer peer(void* to, int, const void* from, int, size_t size) {
  return copy(to, from, size, kDeviceToDevice);
}

Transfer peer_3d(const PeerCopy3D* call) {
  return call != nullptr && layouts_are_known()
             ? pitched_3d(call->destination, call->source, call->extent, kDeviceToDevice)
             : unread();
}

Transfer with_symbol(Transfer transfer, Side side, const void* symbol, size_t offset) {
  void* variable = nullptr;
  if (real::hipGetSymbolAddress(&variable, symbol) != kSuccess) return unread();
  transfer[side] = {(Checked(address_of(variable)) + offset).saturated(), Claim::device};
  return transfer;
}

Transfer to_symbol(const void* symbol, const void* from, size_t size, size_t offset, CopyKind kind) {
  return with_symbol(copy(nullptr, from, size, kind), Side::destination, symbol, offset);
}

Transfer from_symbol(void* to, const void* symbol, size_t size, size_t offset, CopyKind kind) {
  return with_symbol(copy(to, nullptr, size, kind), Side::source, symbol, offset);
}

Transfer to_array_2d(Array array, size_t x, size_t y, const void* from, size_t pitch, size_t width,
                     size_t height, CopyKind kind) {
  Transfer transfer = copy_2d(nullptr, 0, from, pitch, width, height, kind);
  transfer.destination = {.base = address_of(array), .claim = Claim::array, .offset = {x, y}};
  return transfer;
}

Transfer from_array_2d(void* to, size_t pitch, Array array, size_t x, size_t y, size_t width, size_t height,
                       CopyKind kind) {
  Transfer transfer = copy_2d(to, pitch, nullptr, 0, width, height, kind);
  transfer.source = {.base = address_of(array), .claim = Claim::array, .offset = {x, y}};
  return transfer;
}

template <CopyKind kKind>
Transfer to_array(Array array, size_t x, const void* from, size_t size) {
  return to_array_2d(array, x, 0, from, size, size, 1, kKind);
}

template <CopyKind kKind>
Transfer from_array(void* to, Array array, size_t x, size_t size) {
  return from_array_2d(to, size, array, x, 0, size, 1, kKind);
}

template <class Value, class Element = Value>
Transfer fill(void* target, Value value, size_t count) {
  return {.destination = {address_of(target), Claim::device},
          .extent = {(Checked(count) * sizeof(Element)).saturated()},
          .fill = {static_cast<Element>(value), sizeof(Element)}};
}

Transfer fill_2d_bytes(void* target, size_t pitch, unsigned char value, size_t width, size_t height) {
  return fill_2d(target, pitch, value, width, height);
}

Transfer fill_3d(PitchedPointer target, int value, Size3 size) {
  Transfer transfer = fill_2d(target.pointer, target.pitch, value, size.width, size.height);
  transfer.extent.depth = size.depth;
  // The runtime fills rows that have no padding as one run, whatever the slice height.
  transfer.destination.slice_rows =
      target.pitch == size.width || size.depth == 1 ? size.height : target.height;
  return transfer;
}

template <auto kTranslate>
constexpr auto kBlocking = Copy<kTranslate, true, doubts_reach>::handler;
template <auto kTranslate>
constexpr auto kQueued = kBlocking<OnStream<kTranslate, StreamHandle>::translate>;

template <auto kTranslate>
struct Capturable;

template <class... Args, Transfer (*kTranslate)(Args...)>
struct Capturable<kTranslate> {
  static Status handler(const Route& call, Args... args, StreamHandle stream) {
    const Status status = kQueued<kTranslate>(call, args..., stream);
    if (status == 0 && any_capture_is_open()) [[unlikely]] {
      note_if_captured({address_of(stream), false, call.per_thread}, [&] { return kTranslate(args...); });
    }
    return status;
  }
};

// ROCm 7's batch copies. The runtime carries out the entries before a bad one; memguard judges all of them
// first.
struct BatchApi {
  using Pointer = void*;
  using StreamType = StreamHandle;

  static bool takes(std::span<const size_t>, size_t) { return layouts_are_known(); }

  static std::optional<BatchEntry> entry(const Transfer& transfer, SourceOrder order, unsigned flags) {
    constexpr unsigned kHints = 0x101;  // the other flags change what an entry means
    if ((flags & ~kHints) != 0) return std::nullopt;
    ThreadState& thread = *t_thread;
    const bool clear_of_peers = clear_quickly(*thread.table, thread.ranges, transfer, true).clear;
    return BatchEntry{transfer, order == kDuringCall, !clear_of_peers || doubts_reach(thread, transfer)};
  }

  static std::optional<Transfer> box(const BatchCopy3D& copy) {
    using End = BatchCopy3D::End;
    if (!layouts_are_known() || copy.source.type != End::kPointer || copy.destination.type != End::kPointer)
      return std::nullopt;
    const Extent extent{copy.extent.width, copy.extent.height, copy.extent.depth};
    const auto end = [&](const End& side) {
      return Endpoint{address_of(side.pointer), Claim::unified,
                      side.row_length != 0 ? side.row_length : extent.width, side.layer_height};
    };
    return boxed(end(copy.destination), end(copy.source), extent);
  }
};
using Batches = BatchCalls<BatchApi, size_t*>;

}  // namespace

#include "interpose/frontends/hip/copies.inc"

}  // namespace memguard::hip
