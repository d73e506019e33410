#include "tests/frontends/hip/support.h"

#include <sys/mman.h>

#include <thread>

namespace memguard::test {
namespace {

const bool prologue_set = set_case_prologue([] {
  model() = {};
  OK(hipSetDevice(0));
  hipGetLastError();
});

CopyKind kind_of(const Side& to, const Side& from) {
  if (to.label == Label::kUnified || from.label == Label::kUnified) return kInferred;
  if (from.label == Label::kHost) return to.label == Label::kHost ? kHostToHost : kHostToDevice;
  return to.label == Label::kHost ? kDeviceToHost : kDeviceToDevice;
}

int memory_type(const Side& side) {
  const MemoryTypes types = MemoryTypes::of(runtime_version());
  return side.label == Label::kHost     ? types.host
         : side.label == Label::kDevice ? types.device
                                        : types.unified;
}

// Only the field that the label selects is set, so that reading the other one shows.
void* host_field(const Side& side) { return side.label == Label::kHost ? pointer(side.base) : nullptr; }
void* device_field(const Side& side) { return side.label == Label::kHost ? nullptr : pointer(side.base); }

template <class Count>
Error driver_copy_3d_as(const Side& to, const Side& from, const Extent& extent, const StreamHandle* stream) {
  const auto count = [](size_t value) { return static_cast<Count>(value); };
  const auto end = [&](const Side& side) -> typename DriverCopy3DOf<Count>::End {
    return {count(side.x),     count(side.y),         count(side.z),      0,
            memory_type(side), host_field(side),      device_field(side), nullptr,
            count(side.pitch), count(side.slice_rows)};
  };
  const DriverCopy3DOf<Count> call{end(from), end(to), count(extent.width), count(extent.height),
                                   count(extent.depth)};
  return stream ? hipDrvMemcpy3DAsync(&call, *stream) : hipDrvMemcpy3D(&call);
}

void check_last_error(Error status) {
  CHECK_EQ(hipPeekAtLastError(), status);
  CHECK_EQ(hipGetLastError(), status);
  CHECK_EQ(hipGetLastError(), kSuccess);
}

Address guarded_pages(size_t size) {
  constexpr size_t kPage = 4096;
  void* pages = mmap(nullptr, size + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(mprotect(pages, size, PROT_READ | PROT_WRITE));
  return address_of(pages);
}

}  // namespace

void read_device(void* to, Address from, size_t size) {
  OK(hipMemcpy(to, pointer(from), size, kDeviceToHost));
}
void write_device(Address to, const void* from, size_t size) {
  OK(hipMemcpy(pointer(to), from, size, kHostToDevice));
}

ByteModel& model() {
  static ByteModel shared;
  return shared;
}

Version runtime_version() {
  static const Version version = [] {
    Version asked{};
    OK(hipRuntimeGetVersion(&asked.number));
    return asked;
  }();
  return version;
}

Address untouched_device_memory(size_t size) {
  void* memory = nullptr;
  OK(hipMalloc(&memory, size));
  return address_of(memory);
}

Address device_memory(size_t size, int device) {
  const OnDevice scope(device);
  const Address memory = untouched_device_memory(size);
  model().watch(Label::kDevice, memory, size);
  return memory;
}

Address pinned_memory(size_t size) {
  void* memory = nullptr;
  OK(hipHostMalloc(&memory, size, 0));
  model().watch(Label::kHost, address_of(memory), size);
  return address_of(memory);
}

Address registered_in_two(size_t size) {
  const Address memory = pageable_memory(2 * size);
  OK(hipHostRegister(pointer(memory), size, 0));
  OK(hipHostRegister(pointer(memory + size), size, 0));
  return memory;
}

Address pageable_memory(size_t size) {
  const Address memory = guarded_pages(size);
  model().watch(Label::kHost, memory, size);
  return memory;
}

Address zeroed_memory(size_t size) {
  const Address memory = guarded_pages(size);
  model().watch_as_is(Label::kHost, memory, size);
  return memory;
}

MemoryHandle create_handle(size_t size, int device) {
  const HandleProperties properties{.type = HandleProperties::kPinned,
                                    .location = {Location::kDevice, device}};
  MemoryHandle handle = nullptr;
  OK(hipMemCreate(&handle, size, &properties, 0));
  return handle;
}

void grant(Address address, size_t size, int device, int flags) {
  const AccessRequest request{{Location::kDevice, device}, flags};
  OK(hipMemSetAccess(pointer(address), size, &request, 1));
}

Address mapped_memory(std::string_view blocks, int device) {
  const OnDevice scope(device);
  void* base = nullptr;
  OK(hipMemAddressReserve(&base, blocks.size() * kBlock, 0, nullptr, 0));
  for (size_t index = 0; index < blocks.size(); ++index) {
    if (blocks[index] == '.') continue;
    const Address block = address_of(base) + index * kBlock;
    OK(hipMemMap(pointer(block), kBlock, 0, create_handle(kBlock, device), 0));
    if (blocks[index] == 'n') continue;
    grant(block, kBlock, device, AccessRequest::kReadWrite);
    model().watch(Label::kDevice, block, kBlock);
    if (blocks[index] == 'r') grant(block, kBlock, device, AccessRequest::kRead);
  }
  return address_of(base);
}

StreamHandle new_stream() {
  StreamHandle stream = nullptr;
  OK(hipStreamCreateWithFlags(&stream, kStreamNonBlocking));
  return stream;
}

Captured capture(StreamHandle stream, const std::function<Error()>& enqueue) {
  OK(hipStreamBeginCapture(stream, 0));
  Captured captured{enqueue()};
  check_last_error(captured.status);
  OK(hipStreamEndCapture(stream, &captured.recipe));
  OK(hipGraphInstantiate(&captured.graph, captured.recipe, nullptr, nullptr, 0));
  return captured;
}

// The flag is leaked because the callback may read it after the case has ended.
Gate::Gate(StreamHandle stream) : open_(new std::atomic<bool>(false)) {
  const auto wait = [](StreamHandle, Error, void* flag) {
    while (!static_cast<std::atomic<bool>*>(flag)->load())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  OK(hipStreamAddCallback(stream, wait, open_, 0));
}

Copy2D describe_2d(const Side& to, const Side& from, const Extent& extent) {
  const auto end = [](const Side& side) -> Copy2D::End {
    return {side.x, side.y, memory_type(side), host_field(side), device_field(side), nullptr, side.pitch};
  };
  return {end(from), end(to), extent.width, extent.height};
}

Copy3D describe_3d(const Side& to, const Side& from, const Extent& extent) {
  const auto end = [](const Side& side) -> Copy3D::End {
    return {nullptr, {side.x, side.y, side.z}, {pointer(side.base), side.pitch, 0, side.slice_rows}};
  };
  return {end(from), end(to), {extent.width, extent.height, extent.depth}, kind_of(to, from)};
}

Error driver_copy_3d(const Side& to, const Side& from, const Extent& extent, const StreamHandle* stream) {
  return runtime_version().at_least(6) ? driver_copy_3d_as<size_t>(to, from, extent, stream)
                                       : driver_copy_3d_as<unsigned>(to, from, extent, stream);
}

Error copy(const Side& to, const Side& from, size_t size) {
  model().copy(to, from, {size});
  return hipMemcpy(pointer(to.base), pointer(from.base), size, kind_of(to, from));
}

Error copy_2d(const Side& to, const Side& from, const Extent& extent) {
  model().copy(to, from, extent);
  return hipMemcpy2D(pointer(to.row(0, 0)), to.pitch, pointer(from.row(0, 0)), from.pitch, extent.width,
                     extent.height, kind_of(to, from));
}

Error copy_2d(const Side& to, const Side& from, const Extent& extent, StreamHandle stream) {
  model().copy(to, from, extent);
  return hipMemcpy2DAsync(pointer(to.row(0, 0)), to.pitch, pointer(from.row(0, 0)), from.pitch, extent.width,
                          extent.height, kind_of(to, from), stream);
}

Error copy_3d(const Side& to, const Side& from, const Extent& extent) {
  model().copy(to, from, extent);
  const Copy3D call = describe_3d(to, from, extent);
  return hipMemcpy3D(&call);
}

void conclude(Error status) {
  check_last_error(status);
  note_outcome(status);
}

void note_outcome(Error status) {
  note("result", status);
  for (const int device : {1, 0}) {
    OK(hipSetDevice(device));
    OK(hipDeviceSynchronize());
  }
  note("bytes", model().look());
}

}  // namespace memguard::test
