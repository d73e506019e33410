// The entry points that copy or fill.
#include "analysis/core/geometry.h"
#include "interpose/calls/handlers.h"
#include "interpose/frontends/common/batch_calls.h"
#include "interpose/frontends/hip/backend.h"

namespace memguard::hip {
namespace {

// For a call that cannot be read. It names no bytes, so it is forwarded, but it may write anywhere.
Transfer unread() {
  t_thread->table->note_unread_work();
  return {};
}

constexpr bool is_kind(CopyKind kind) {
  return (kind >= kHostToHost && kind <= kInferred) || kind == kDeviceToDeviceByEngine;
}

constexpr Claim claim_of(CopyKind kind, Side side) {
  if (kind == kInferred) return Claim::unified;
  const CopyKind with_host_here = side == Side::source ? kHostToDevice : kDeviceToHost;
  return kind == kHostToHost || kind == with_host_here ? Claim::host : Claim::device;
}

Transfer copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                 CopyKind kind) {
  if (!is_kind(kind)) return unread();
  return {{address_of(to), claim_of(kind, Side::destination), to_pitch},
          {address_of(from), claim_of(kind, Side::source), from_pitch},
          {width, height}};
}

Transfer copy(void* to, const void* from, size_t size, CopyKind kind) {
  return copy_2d(to, 0, from, 0, size, 1, kind);
}

// The calls that take a structure read a pitch or slice height of 0 as "no padding", and let an offset carry
// a row past its pitch. This says the same in the engine's stricter terms.
Endpoint as_runtime_reads(Endpoint end, const Extent& extent, bool any_x_offset = true) {
  if (!end.addressed()) return end;
  if (end.pitch == 0) end.slice_rows = 0;
  if (end.pitch == 0) end.pitch = extent.width;
  if (end.slice_rows == 0) end.slice_rows = extent.height;
  const bool wraps = (any_x_offset && row_exceeds_pitch(end, extent)) ||
                     (rows_exceed_slice(end, extent) && (extent.depth > 1 || end.offset.z != 0));
  if (const Checked first = bounds_of(end, extent).first; wraps && !first.overflowed())
    return {first.saturated(), end.claim, end.pitch, end.slice_rows};
  if (extent.depth == 1 && end.offset.z == 0 && end.slice_rows >= extent.height) end.slice_rows = 0;
  return end;
}

Transfer boxed(const Endpoint& to, const Endpoint& from, const Extent& extent, bool any_x_offset = true) {
  if (extent.empty()) return {};
  return {as_runtime_reads(to, extent, any_x_offset), as_runtime_reads(from, extent, any_x_offset), extent};
}

// One end of hip_Memcpy2D or HIP_MEMCPY3D; nothing if its memory type is not one that copies take.
template <class End>
std::optional<Endpoint> typed_end(const End& end, Size slice_rows, Offset offset) {
  const MemoryTypes types = MemoryTypes::of(version());
  if (end.memory_type == types.host)
    return Endpoint{address_of(end.host), Claim::host, end.pitch, slice_rows, offset};
  if (end.memory_type == types.device)
    return Endpoint{address_of(end.device), Claim::device, end.pitch, slice_rows, offset};
  if (end.memory_type == types.unified)
    return Endpoint{address_of(end.device), Claim::unified, end.pitch, slice_rows, offset};
  if (end.memory_type == types.array) return Endpoint{address_of(end.array), Claim::array, 0, 0, offset};
  return std::nullopt;
}

Transfer described_2d(const Copy2D* call) {
  if (call == nullptr || !layouts_are_known()) return unread();
  const auto end = [](const Copy2D::End& side) { return typed_end(side, 0, {side.x, side.y}); };
  const std::optional<Endpoint> to = end(call->destination), from = end(call->source);
  return to && from ? boxed(*to, *from, {call->width, call->height}) : unread();
}

template <class Call>
Transfer driver_3d_as(const Call& call) {
  const auto end = [](const typename Call::End& side) {
    return typed_end(side, side.height, {side.x, side.y, side.z});
  };
  const std::optional<Endpoint> to = end(call.destination), from = end(call.source);
  return to && from ? boxed(*to, *from, {call.width, call.height, call.depth}) : unread();
}

Transfer driver_3d(const void* call) {
  if (call == nullptr || !layouts_are_known()) return unread();
  return version().at_least(6) ? driver_3d_as(*static_cast<const DriverCopy3D*>(call))
                               : driver_3d_as(*static_cast<const DriverCopy3DRocm5*>(call));
}

// With an array the width counts elements, whose size only the array knows.
Transfer pitched_3d(const Copy3D::End& to, const Copy3D::End& from, Size3 size, CopyKind kind) {
  if (to.array != nullptr || from.array != nullptr || !is_kind(kind)) return unread();
  const auto end = [&](const Copy3D::End& given, Side side) -> Endpoint {
    const Position& at = given.position;
    return {address_of(given.memory.pointer),
            claim_of(kind, side),
            given.memory.pitch,
            given.memory.height,
            {at.x, at.y, at.z}};
  };
  return boxed(end(to, Side::destination), end(from, Side::source), {size.width, size.height, size.depth},
               !version().at_least(6));
}

Transfer described_3d(const Copy3D* call) {
  return call != nullptr && layouts_are_known()
             ? pitched_3d(call->destination, call->source, call->extent, call->kind)
             : unread();
}

template <class Value>
Transfer fill_2d(void* target, size_t pitch, Value value, size_t width, size_t height) {
  return {.destination = {address_of(target), Claim::device, pitch},
          .extent = {width, height},
          .fill = {static_cast<uint8_t>(value), 1}};
}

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
