// Turns the arguments of HIP's copies and fills into Transfers.
#pragma once

#include "analysis/geometry.h"
#include "interpose/frontends/hip/library.h"
#include "interpose/process/thread_state.h"

namespace memguard::hip {

// For a call that cannot be read. It names no bytes, so it is forwarded, but it may write anywhere.
inline Transfer unread() {
  t_thread->table->note_launch();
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

inline Transfer copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                        size_t height, CopyKind kind) {
  if (!is_kind(kind)) return unread();
  return {{address_of(to), claim_of(kind, Side::destination), to_pitch},
          {address_of(from), claim_of(kind, Side::source), from_pitch},
          {width, height}};
}

inline Transfer copy(void* to, const void* from, size_t size, CopyKind kind) {
  return copy_2d(to, 0, from, 0, size, 1, kind);
}

// The calls that take a structure read a pitch or slice height of 0 as "no padding", and let an offset carry
// a row past its pitch. This says the same in the engine's stricter terms.
inline Endpoint as_runtime_reads(Endpoint end, const Extent& extent, bool any_x_offset = true) {
  if (!end.addressed()) return end;
  if (end.pitch == 0) end.pitch = extent.width, end.slice_rows = 0;
  if (end.slice_rows == 0) end.slice_rows = extent.height;
  const bool wraps = (any_x_offset && row_exceeds_pitch(end, extent)) ||
                     (rows_exceed_slice(end, extent) && (extent.depth > 1 || end.offset.z != 0));
  if (const Checked first = bounds_of(end, extent).first; wraps && !first.overflowed())
    return {first.saturated(), end.claim, end.pitch, end.slice_rows};
  if (extent.depth == 1 && end.offset.z == 0 && end.slice_rows >= extent.height) end.slice_rows = 0;
  return end;
}

inline Transfer boxed(const Endpoint& to, const Endpoint& from, const Extent& extent,
                      bool any_x_offset = true) {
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

inline Transfer described_2d(const Copy2D* call) {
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

inline Transfer driver_3d(const void* call) {
  if (call == nullptr || !layouts_are_known()) return unread();
  return version().at_least(6) ? driver_3d_as(*static_cast<const DriverCopy3D*>(call))
                               : driver_3d_as(*static_cast<const DriverCopy3DRocm5*>(call));
}

// With an array the width counts elements, whose size only the array knows.
inline Transfer pitched_3d(const Copy3D::End& to, const Copy3D::End& from, Size3 size, CopyKind kind) {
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

inline Transfer described_3d(const Copy3D* call) {
  return call != nullptr && layouts_are_known()
             ? pitched_3d(call->destination, call->source, call->extent, call->kind)
             : unread();
}

inline Transfer fill_2d(void* target, size_t pitch, int value, size_t width, size_t height) {
  return {.destination = {address_of(target), Claim::device, pitch},
          .extent = {width, height},
          .fill = {static_cast<uint8_t>(value), 1}};
}

}  // namespace memguard::hip
