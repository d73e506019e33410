// Copies and fills. Each becomes a box of rows.
#include <csignal>
#include <initializer_list>

#include "tests/frontends/hip/api.h"
#include "tests/simulators/hip/device.h"

namespace fake_hip {
namespace {

struct Box {
  const void* base;
  bool labelled_device = false;
  size_t pitch = 0, slice_rows = 0;
  Position at{};

  size_t offset(size_t y, size_t z) const { return ((at.z + z) * slice_rows + at.y + y) * pitch + at.x; }
};

int device_of(const Box& box) {
  const Allocation* allocation = allocation_at(box.base);
  return allocation ? allocation->device : kHost;
}

// The bytes at the box's base, or null if the box is not valid. Unknown addresses are taken for host memory.
char* resolve(Box& box, const Size3& size) {
  if (!box.pitch) box.pitch = size.width;
  if (!box.slice_rows) box.slice_rows = size.height;
  const Allocation* allocation = allocation_at(box.base);
  if (!allocation) return box.labelled_device ? nullptr : static_cast<char*>(const_cast<void*>(box.base));
  const size_t start = static_cast<const char*>(box.base) - allocation->base;
  const bool fits = start + box.offset(size.height - 1, size.depth - 1) + size.width <= allocation->size;
  return fits ? allocation->bytes + start : nullptr;
}

// Low bytes first, so that an overlapping copy upwards goes wrong.
Error move_rows(Box to, Box from, const Size3& size) {
  if (!size.width || !size.height || !size.depth) return finish(kSuccess);
  char* out = resolve(to, size);
  const char* in = resolve(from, size);
  if (!out || !in) return finish(kInvalidValue);
  for (size_t z = 0; z < size.depth; ++z) {
    for (size_t y = 0; y < size.height; ++y) {
      for (size_t x = 0; x < size.width; ++x) out[to.offset(y, z) + x] = in[from.offset(y, z) + x];
    }
  }
  return finish(kSuccess);
}

bool writes_device(CopyKind kind) { return kind == kHostToDevice || kind == kDeviceToDevice; }
bool reads_device(CopyKind kind) { return kind == kDeviceToHost || kind == kDeviceToDevice; }

Error copy_linear(void* to, const void* from, size_t size, CopyKind kind) {
  const bool strict = version().at_least(7);
  const Box out{to, strict && writes_device(kind)};
  const Box in{from, strict && reads_device(kind)};
  const bool between_devices =
      device_of(out) != kHost && device_of(in) != kHost && device_of(out) != device_of(in);
  if (between_devices && !version().at_least(4, 2)) std::raise(SIGSEGV);
  return move_rows(out, in, {size, 1, 1});
}

// The stream's device does these itself, so it must reach both ends.
Error copy_box(const Box& to, const Box& from, const Size3& size, StreamHandle stream) {
  const int worker = reinterpret_cast<uintptr_t>(stream) > kPerThreadStream ? *reinterpret_cast<int*>(stream)
                                                                            : current_device();
  for (const int device : {device_of(to), device_of(from)}) {
    if (device != kHost && device != worker) std::raise(SIGSEGV);
  }
  return move_rows(to, from, size);
}

Box box_of(const Copy3D::End& end, bool labelled_device) {
  return {end.memory.pointer, labelled_device, end.memory.pitch, end.memory.height, end.position};
}

Box box_of(const BatchCopy3D::End& end) { return {end.pointer, false, end.row_length, end.layer_height}; }

Box box_of(const DriverCopy3D::End& end) {
  const MemoryTypes types = MemoryTypes::of(version());
  return {end.memory_type == types.host ? end.host : end.device,
          end.memory_type == types.device,
          end.pitch,
          end.height,
          {end.x, end.y, end.z}};
}

// Entries before the one that fails have been carried out.
template <class CopyOne>
Error each_entry(size_t count, size_t* failed, CopyOne copy_one) {
  *failed = SIZE_MAX;
  for (size_t index = 0; index < count; ++index) {
    if (const Error status = copy_one(index)) {
      *failed = index;
      return status;
    }
  }
  return finish(count ? kSuccess : kInvalidValue);
}

}  // namespace
}  // namespace fake_hip

namespace memguard::hip {

using namespace fake_hip;

Error hipMemcpy(void* to, const void* from, size_t size, CopyKind kind) {
  return copy_linear(to, from, size, kind);
}
Error hipMemcpyAsync(void* to, const void* from, size_t size, CopyKind kind, StreamHandle) {
  return copy_linear(to, from, size, kind);
}
Error hipMemcpyDtoD(void* to, const void* from, size_t size) {
  return copy_linear(to, from, size, kDeviceToDevice);
}
Error hipMemcpyPeer(void* to, int, const void* from, int, size_t size) {
  return copy_linear(to, from, size, kDeviceToDevice);
}

Error hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                       size_t height, CopyKind kind, StreamHandle stream) {
  if (width > to_pitch || width > from_pitch) return finish(kInvalidPitch);
  return copy_box({to, writes_device(kind), to_pitch}, {from, reads_device(kind), from_pitch},
                  {width, height, 1}, stream);
}
Error hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                  CopyKind kind) {
  return hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr);
}

Error hipMemcpy3DAsync(const Copy3D* call, StreamHandle stream) {
  return copy_box(box_of(call->destination, writes_device(call->kind)),
                  box_of(call->source, reads_device(call->kind)), call->extent, stream);
}
Error hipMemcpy3D(const Copy3D* call) { return hipMemcpy3DAsync(call, nullptr); }

Error hipMemcpy3DPeer(const PeerCopy3D* call) {
  return copy_box(box_of(call->destination, true), box_of(call->source, true), call->extent, nullptr);
}

Error hipDrvMemcpy3D(const void* description) {
  const auto& call = *static_cast<const DriverCopy3D*>(description);
  return copy_box(box_of(call.destination), box_of(call.source), {call.width, call.height, call.depth},
                  nullptr);
}

Error hipMemcpyBatchAsync(void** to, void** from, size_t* sizes, size_t count, BatchAttributes*, size_t*,
                          size_t, size_t* failed, StreamHandle) {
  return each_entry(count, failed, [&](size_t index) {
    return copy_linear(to[index], from[index], sizes[index], kInferred);
  });
}

Error hipMemcpy3DBatchAsync(size_t count, BatchCopy3D* entries, size_t* failed, unsigned long long,
                            StreamHandle stream) {
  return each_entry(count, failed, [&](size_t index) {
    return copy_box(box_of(entries[index].destination), box_of(entries[index].source), entries[index].extent,
                    stream);
  });
}

// An array is a box of one-byte elements, and a symbol is the device allocation that it names.

Error hipMallocArray(Array* out, const ChannelFormat*, size_t width, size_t height, unsigned) {
  *out = reinterpret_cast<Array>(new Box{new char[width * height](), false, width, height});
  return finish(kSuccess);
}

Error hipMemcpy2DToArray(Array to, size_t x, size_t y, const void* from, size_t pitch, size_t width,
                         size_t height, CopyKind kind) {
  if (width > pitch) return finish(kInvalidPitch);
  Box array = *reinterpret_cast<Box*>(to);
  array.at = {x, y, 0};
  return move_rows(array, {from, reads_device(kind), pitch}, {width, height, 1});
}

Error hipMemcpy2DFromArray(void* to, size_t pitch, Array from, size_t x, size_t y, size_t width,
                           size_t height, CopyKind kind) {
  if (width > pitch) return finish(kInvalidPitch);
  Box array = *reinterpret_cast<Box*>(from);
  array.at = {x, y, 0};
  return move_rows({to, writes_device(kind), pitch}, array, {width, height, 1});
}

Error hipMemcpy2DToArrayAsync(Array to, size_t x, size_t y, const void* from, size_t pitch, size_t width,
                              size_t height, CopyKind kind, StreamHandle) {
  return hipMemcpy2DToArray(to, x, y, from, pitch, width, height, kind);
}

Error hipGetSymbolAddress(void** out, const void* symbol) {
  *out = *static_cast<void* const*>(symbol);
  return finish(kSuccess);
}

Error hipMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset, CopyKind kind) {
  return copy_linear(*static_cast<char* const*>(symbol) + offset, from, size, kind);
}

Error hipMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, CopyKind kind) {
  return copy_linear(to, *static_cast<char* const*>(symbol) + offset, size, kind);
}

}  // namespace memguard::hip
