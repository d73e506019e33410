#include "tests/support/cuda_scene.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

namespace memguard::test {
namespace {

// Not members of Gate: a failed check must not unwind them while the stream still uses them.
std::atomic<bool> gate_is_open = false;
std::atomic<bool> gate_gave_up = false;

void hold_stream(void* /*unused*/) {
  for (int waited_ms = 0; waited_ms < 5000 && !gate_is_open; ++waited_ms) usleep(1000);
  gate_gave_up = !gate_is_open;
}

struct HostWrite {
  Address address;
  std::uint8_t value;

  static void perform(void* self) {
    const auto* write = static_cast<HostWrite*>(self);
    std::memset(pointer(write->address), write->value, 1);
    delete write;
  }
};

void note_geometry(const Copy& copy) {
  note_unsigned("width", copy.extent.width);
  note_unsigned("height", copy.extent.height);
  note_unsigned("depth", copy.extent.depth);
  note_unsigned("at_source", copy.from.row(0, 0));
  note_unsigned("at_destination", copy.to.row(0, 0));
}

Address last_byte(const Side& side, const Extent& extent) {
  return side.row(extent.height - 1, extent.depth - 1) + extent.width - 1;
}

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

}  // namespace

Gate::Gate(CUstream stream) : stream_(stream) {
  gate_is_open = false;
  OK(cuLaunchHostFunc(stream, hold_stream, nullptr));
}

void Gate::open() const {
  gate_is_open = true;
  OK(cuStreamSynchronize(stream_));
  note("waited", gate_gave_up ? 1 : 0);
}

Scene::Scene() { OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)); }

Scene::~Scene() {
  if (const CUresult error = cuCtxSynchronize()) note("sticky", error);
  for (auto item = owned_.rbegin(); item != owned_.rend(); ++item) {
    switch (item->kind) {
      case Kind::kDevice:
        cuMemFree(item->address);
        break;
      case Kind::kPinned:
        cuMemFreeHost(pointer(item->address));
        break;
      case Kind::kPages:
        munmap(pointer(item->address), item->size);
        break;
      case Kind::kRegistration:
        cuMemHostUnregister(pointer(item->address));
        break;
      case Kind::kBlock:
        cuMemUnmap(item->address, item->size);
        break;
      case Kind::kReservation:
        cuMemAddressFree(item->address, item->size);
        break;
    }
  }
  cuStreamDestroy(stream);
}

Address Scene::own(Kind kind, Address address, std::size_t size) {
  owned_.push_back({kind, address, size});
  return address;
}

Address Scene::own_and_watch(Kind kind, Label where, Address address, std::size_t size) {
  model.watch(where, address, size);
  return own(kind, address, size);
}

void Scene::disown(Kind kind, Address address) {
  model.forget(address, 1);
  std::erase_if(owned_, [&](const Owned& item) { return item.kind == kind && item.address == address; });
}

Address Scene::device(std::size_t size) {
  return own_and_watch(Kind::kDevice, Label::kDevice, allocate_device(size), size);
}

Address Scene::fresh_device(std::size_t size) {
  const Address address = allocate_device(size);
  model.watch_as_is(Label::kDevice, address, size);
  return own(Kind::kDevice, address, size);
}

Address Scene::pitched(std::size_t width, std::size_t height, std::size_t* pitch) {
  CUdeviceptr address = 0;
  OK(cuMemAllocPitch(&address, pitch, width, height, 8));
  return own_and_watch(Kind::kDevice, Label::kDevice, address, *pitch * height);
}

Address Scene::pool(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAllocAsync(&address, size, stream));
  OK(cuStreamSynchronize(stream));
  return own_and_watch(Kind::kDevice, Label::kDevice, address, size);
}

Address Scene::managed(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  return own_and_watch(Kind::kDevice, Label::kDevice, address, size);
}

Address Scene::pinned(std::size_t size) {
  void* memory = nullptr;
  OK(cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_PORTABLE));
  return own_and_watch(Kind::kPinned, Label::kHost, address_of(memory), size);
}

Address Scene::map_pages(std::size_t size) {
  const std::size_t usable = (size + page_size() - 1) / page_size() * page_size();
  void* memory = mmap(nullptr, usable + page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  OK(mprotect(memory, usable, PROT_READ | PROT_WRITE));
  return own(Kind::kPages, address_of(memory), usable + page_size());
}

Address Scene::pageable(std::size_t size) {
  const Address address = map_pages(size);
  model.watch(Label::kHost, address, size);
  return address;
}

Address Scene::zeroed_pageable(std::size_t size) {
  const Address address = map_pages(size);
  model.watch_as_is(Label::kHost, address, size);
  return address;
}

Address Scene::blocks(const char* layout, int ordinal) {
  const std::size_t count = std::strlen(layout);
  const Address base = own(Kind::kReservation, reserve_blocks(count), count * kGranule);
  for (std::size_t i = 0; i < count; ++i) {
    if (layout[i] != '#') continue;
    map_block(base + i * kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, ordinal);
    own_and_watch(Kind::kBlock, Label::kDevice, base + i * kGranule, kGranule);
  }
  return base;
}

void Scene::register_host(Address address, std::size_t size) {
  OK(cuMemHostRegister(pointer(address), size, 0));
  own(Kind::kRegistration, address, size);
}

void Scene::free_early(Address address) {
  disown(Kind::kDevice, address);
  free_device(address);
}

void Scene::unmap_early(Address address) {
  disown(Kind::kBlock, address);
  unmap_block(address);
}

void Scene::queue_write(Address address, std::uint8_t value) {
  bool host = false;
  for (const Owned& item : owned_) {
    const bool host_kind = item.kind == Kind::kPinned || item.kind == Kind::kPages;
    host = host || (host_kind && address - item.address < item.size);
  }
  if (host) {
    OK(cuLaunchHostFunc(stream, HostWrite::perform, new HostWrite{address, value}));
  } else {
    OK(cuMemsetD8Async(address, value, 1, stream));
  }
  model.fill(on_device(address), {1}, value);
}

// Patterns have odd bytes only, so these even ones cannot be there by chance.
CUresult Scene::send_between_writes(const Copy& copy, Send send) {
  const Address ends[] = {copy.from.row(0, 0), last_byte(copy.from, copy.extent)};
  note_geometry(copy);
  for (const Address end : ends) queue_write(end, 0x10);
  const CUresult result = send(copy, stream);
  model.copy(copy.to, copy.from, copy.extent);
  for (const Address end : ends) queue_write(end, 0x20);
  return result;
}

void Scene::blocking(const Copy& copy, Send send) {
  note_geometry(copy);
  model.copy(copy.to, copy.from, copy.extent);
  note("result", send(copy, nullptr));
  note("bytes", model.look());
}

void Scene::ordered(const Copy& copy, Send send) { conclude(send_between_writes(copy, send)); }

void Scene::gated(const Copy& copy, Send send) {
  const Gate gate(stream);
  const CUresult result = send_between_writes(copy, send);
  gate.open();
  conclude(result);
}

void Scene::captured(const Copy& copy, Send send) {
  note_geometry(copy);
  begin_capture(stream);
  note("result", send(copy, stream));
  CUgraphExec executable = instantiate(end_capture(stream));
  OK(cuCtxSynchronize());
  CHECK(std::strcmp(model.look(), "right") == 0);  // nothing moves before a launch

  // These take the place of any scratch memory that went with the graph, and a launch would spoil them.
  for (const std::size_t size : {4 * kKiB, copy.extent.width * copy.extent.height * copy.extent.depth}) {
    device(size);
  }
  const char* bytes = "right";
  for (std::uint8_t launch = 1; launch <= 3 && std::strcmp(bytes, "right") == 0; ++launch) {
    queue_write(copy.from.row(0, 0), 2 * launch);
    queue_write(last_byte(copy.from, copy.extent), 2 * launch);
    OK(cuStreamSynchronize(stream));
    model.look();
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    model.copy(copy.to, copy.from, copy.extent);
    bytes = model.look();
  }
  note("bytes", bytes);
  OK(cuGraphExecDestroy(executable));
}

void Scene::conclude(CUresult result) {
  note("result", result);
  OK(cuStreamSynchronize(stream));
  note("bytes", model.look());
}

}  // namespace memguard::test
