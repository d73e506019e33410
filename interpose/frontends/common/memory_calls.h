// Handlers for the calls that allocate and map, which HIP took over from the CUDA driver. `Api` gives a
// vendor's types, and says where its memory lies.
#pragma once

#include "interpose/calls/tracker.h"

namespace memguard {

template <class Api>
struct MemoryCalls {
  using Pointer = typename Api::Pointer;
  using Physical = typename Api::Physical;
  using Flags = unsigned long long;

  template <Kind kKind, class Out, class... More>
  static Status allocate(const Route& call, Out* out, size_t size, More... more) {
    if (Api::kAllowsEmpty && size == 0) return call(out, size, more...);
    Tracker tracker(call);
    return tracker.made(call(out, size, more...), {.size = size, .kind = kKind},
                        [&](Record& record) { Api::place(tracker, record, address_of(*out)); });
  }

  static Status made_rows(Tracker& tracker, Status status, Size width, Size rows, const Pointer* address,
                          const size_t* pitch) {
    if (Api::kAllowsEmpty && (width == 0 || rows == 0)) return status;
    const Record asked{.size = (Checked(width) * rows).saturated(), .width = width, .kind = Kind::pitched};
    return tracker.made(status, asked, [&](Record& record) {
      Api::place(tracker, record, address_of(*address));
      record.pitch = *pitch;
      record.size = *pitch * rows;
    });
  }

  template <class... ElementSize>
  static Status allocate_pitched(const Route& call, Pointer* out, size_t* pitch, size_t width, size_t height,
                                 ElementSize... element) {
    Tracker tracker(call);
    return made_rows(tracker, call(out, pitch, width, height, element...), width, height, out, pitch);
  }

  // Under capture it is a node of the graph, which owns the memory and decides when it exists. Its address
  // may have been a freed allocation's.
  template <class... Pool>
  struct From {
    static Status allocate(const Route& call, Pointer* out, size_t size, Pool... pool,
                           typename Api::StreamType stream) {
      if (Api::kAllowsEmpty && size == 0) return call(out, size, pool..., stream);
      const Stream own{address_of(stream), false, call.per_thread};
      Tracker tracker(call, own);
      const Status status = call(out, size, pool..., stream);
      return tracker.made(status, {.size = size, .kind = Kind::pool}, [&](Record& record) {
        record.address = address_of(*out);
        if (!tracker.backend().questions.is_capturing(own))
          return Api::place_in_pool(tracker, record, sizeof...(Pool) != 0);
        record.kind = Kind::external;
      });
    }
  };

  static Status register_host(const Route& call, void* pointer, size_t size, unsigned flags) {
    Tracker tracker(call);
    return tracker.made(call(pointer, size, flags),
                        {.address = address_of(pointer), .size = size, .kind = Kind::registration},
                        [&](Record& record) { Api::place(tracker, record, record.address); });
  }

  static Status free_in_stream(const Route& call, Pointer pointer, typename Api::StreamType stream) {
    return Tracker(call).free({address_of(pointer), Api::kAllocations}, [&] { return call(pointer, stream); },
                              {address_of(stream), false, call.per_thread});
  }

  static Status reserve(const Route& call, Pointer* out, size_t size, size_t alignment, Pointer wanted,
                        Flags flags) {
    Tracker tracker(call);
    const Status status = call(out, size, alignment, wanted, flags);
    // ROCm 5.2 reports success and reserves nothing.
    if (status == 0 && address_of(*out) == 0) return status;
    return tracker.made(status, {.size = size, .kind = Kind::reservation},
                        [&](Record& record) { record.address = address_of(*out); });
  }

  static Status free_reservation(const Route& call, Pointer base, size_t size) {
    return Tracker(call).free({address_of(base), {Kind::reservation}, size},
                              [&] { return call(base, size); });
  }

  static Status create(const Route& call, Physical* out, size_t size,
                       const typename Api::Properties* properties, Flags flags) {
    Tracker tracker(call);
    const Status status = call(out, size, properties, flags);
    const bool was_read = tracker && (status == 0 || status == kNoMemory);
    const auto device =
        static_cast<int16_t>(was_read && properties != nullptr ? Api::device_in(properties) : kNoDevice);
    return tracker.made(status, {.size = size, .device = device, .kind = Kind::handle},
                        [&](Record& record) { record.address = address_of(*out); });
  }

  static Status import_handle(const Route& call, Physical* out, void* shareable,
                              typename Api::ShareableAs type) {
    Tracker tracker(call);
    return tracker.made(call(out, shareable, type), {.kind = Kind::handle, .shared = 1}, [&](Record& record) {
      record.address = address_of(*out);
      record.device = static_cast<int16_t>(Api::device_of(tracker, *out));
    });
  }

  static Status export_handle(const Route& call, void* out, Physical handle, typename Api::ShareableAs type,
                              Flags flags) {
    Tracker tracker(call);
    return tracker.on_success(call(out, handle, type, flags),
                              [&](Table& table) { table.share_handle(address_of(handle)); });
  }

  static Status retain(const Route& call, Physical* out, void* mapped_at) {
    Tracker tracker(call);
    return tracker.handle_retained(call(out, mapped_at), address_of(mapped_at),
                                   [&] { return address_of(*out); });
  }

  static Status release(const Route& call, Physical handle) {
    return Tracker(call).free({address_of(handle), {Kind::handle}}, [&] { return call(handle); });
  }

  static Status map(const Route& call, Pointer base, size_t size, size_t offset, Physical handle,
                    Flags flags) {
    Tracker tracker(call);
    return tracker.mapped(call(base, size, offset, handle, flags), Range::of(address_of(base), size),
                          address_of(handle), offset);
  }

  static Status unmap(const Route& call, Pointer base, size_t size) {
    return Tracker(call).unmap(Range::of(address_of(base), size), [&] { return call(base, size); });
  }

  static Status set_access(const Route& call, Pointer base, size_t size, const typename Api::Right* rights,
                           size_t count) {
    Tracker tracker(call);
    return tracker.access_set(call(base, size, rights, count), Range::of(address_of(base), size),
                              [&](Tracker::Grant grant) {
                                for (const auto& right : std::span(rights, count)) Api::grant(right, grant);
                              });
  }
};

}  // namespace memguard
