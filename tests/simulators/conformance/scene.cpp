#include "tests/simulators/conformance/scene.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

namespace memguard::conformance {
namespace {

Address address_of(void* pointer) { return reinterpret_cast<Address>(pointer); }

template <class Copy>
Copy shape(const End& to, const End& from, size_t width, size_t height) {
  Copy copy{};
  copy.srcMemoryType = from.type;
  copy.srcHost = from.type == kHost ? host(from.address) : nullptr;
  copy.srcDevice = from.type == kHost ? 0 : from.address;
  copy.srcPitch = from.pitch;
  copy.srcXInBytes = from.x;
  copy.srcY = from.y;
  copy.dstMemoryType = to.type;
  copy.dstHost = to.type == kHost ? host(to.address) : nullptr;
  copy.dstDevice = to.type == kHost ? 0 : to.address;
  copy.dstPitch = to.pitch;
  copy.dstXInBytes = to.x;
  copy.dstY = to.y;
  copy.WidthInBytes = width;
  copy.Height = height;
  return copy;
}

void fill_device(Address address, uint8_t value, size_t size) {
  need(cuMemsetD8(address, value, size));
  need(cuStreamSynchronize(nullptr));
}

}  // namespace

const char* const kPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 table[64] = {7};
.visible .entry nothing() { ret; }
.visible .entry fault() { trap; }
)";

void need(CUresult result, const char* what) {
  if (result == CUDA_SUCCESS) return;
  begin_step(0, what);
  compare(result, 0);
  skip("its set-up failed");
}

CUcontext context() {
  CUcontext current = nullptr;
  need(cuCtxGetCurrent(&current));
  return current;
}

CUcontext new_context(unsigned flags) {
  CUcontext created = nullptr;
  need(reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(entry_point("cuCtxCreate", 3020))(
      &created, flags, 0));
  return created;
}

CUstream stream(unsigned flags) {
  CUstream made = nullptr;
  need(cuStreamCreate(&made, flags));
  return made;
}

CUevent event() {
  CUevent made = nullptr;
  need(cuEventCreate(&made, CU_EVENT_DISABLE_TIMING));
  return made;
}

Address plain(size_t size, uint8_t fill) {
  Address address = 0;
  need(cuMemAlloc(&address, size));
  fill_device(address, fill, size);
  return address;
}

Address pooled(size_t size, CUstream on) {
  Address address = 0;
  need(cuMemAllocAsync(&address, size, on));
  return address;
}

Address managed(size_t size) {
  Address address = 0;
  need(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  return address;
}

Address pinned(size_t size, uint8_t fill) {
  void* pointer = nullptr;
  need(cuMemAllocHost(&pointer, size));
  return address_of(std::memset(pointer, fill, size));
}

Address pageable(size_t size, uint8_t fill) {
  void* pointer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address_of(std::memset(pointer, fill, size));
}

Address registered(size_t size, size_t registered_size, uint8_t fill) {
  const Address address = pageable(size, fill);
  need(cuMemHostRegister(host(address), registered_size, 0));
  return address;
}

CUmemoryPool host_pool() {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  CUmemoryPool pool = nullptr;
  need(cuMemPoolCreate(&pool, &properties));
  return pool;
}

CUmemAllocationProp device_memory(CUdevice device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return properties;
}

CUmemGenericAllocationHandle physical(size_t size, CUdevice device) {
  const CUmemAllocationProp properties = device_memory(device);
  CUmemGenericAllocationHandle handle = 0;
  need(cuMemCreate(&handle, size, &properties, 0));
  return handle;
}

Address reserve(size_t size, Address hint) {
  Address base = 0;
  need(cuMemAddressReserve(&base, size, 0, hint, 0));
  return base;
}

CUresult grant(Address base, size_t size, CUmemAccess_flags access, CUdevice device) {
  const CUmemAccessDesc right{{CU_MEM_LOCATION_TYPE_DEVICE, device}, access};
  return cuMemSetAccess(base, size, &right, 1);
}

void map_block(Address base, uint8_t fill, CUdevice device) {
  const CUmemGenericAllocationHandle handle = physical(kG, device);
  need(cuMemMap(base, kG, 0, handle, 0));
  need(cuMemRelease(handle));
  need(grant(base, kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, device));
  fill_device(base, fill, kG);
}

Address blocks(const std::string& layout) {
  const Address base = reserve(layout.size() * kG);
  for (size_t i = 0; i < layout.size(); ++i) {
    if (layout[i] == 'n') need(cuMemMap(base + i * kG, kG, 0, physical(kG), 0));
    if (layout[i] == '#' || layout[i] == 'r') map_block(base + i * kG, i + 1);
    if (layout[i] == 'r') need(grant(base + i * kG, kG, CU_MEM_ACCESS_FLAGS_PROT_READ));
  }
  return base;
}

Bytes read(Address address, size_t size) {
  Bytes bytes(size);
  need(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes;
}

uint8_t byte_at(Address address) { return read(address, 1)[0]; }

Bytes pattern(size_t size) {
  Bytes bytes(size);
  uint8_t* data = bytes.data();
  for (size_t i = 0; i < size; ++i) data[i] = i % 251;
  return bytes;
}

CUDA_MEMCPY2D shape_2d(const End& to, const End& from, size_t width, size_t height) {
  return shape<CUDA_MEMCPY2D>(to, from, width, height);
}

CUDA_MEMCPY3D shape_3d(const End& to, const End& from, size_t width, size_t height, size_t depth) {
  auto copy = shape<CUDA_MEMCPY3D>(to, from, width, height);
  copy.srcZ = from.z;
  copy.srcHeight = from.slice_rows;
  copy.dstZ = to.z;
  copy.dstHeight = to.slice_rows;
  copy.Depth = depth;
  return copy;
}

CUresult copy_2d(const End& to, const End& from, size_t width, size_t height) {
  const CUDA_MEMCPY2D copy = shape_2d(to, from, width, height);
  return cuMemcpy2DUnaligned(&copy);
}

CUresult copy_3d(const End& to, const End& from, size_t width, size_t height, size_t depth) {
  const CUDA_MEMCPY3D copy = shape_3d(to, from, width, height, depth);
  return cuMemcpy3D(&copy);
}

bool waits_for(CUstream held, bool expected, const std::function<CUresult()>& call) {
  std::atomic<bool> returned = false;
  std::atomic<bool> opened = false;
  const Gate gate(held);
  std::thread opener([&] {
    for (int ms = 0; ms < (expected ? 20 : 500) && !returned; ++ms) usleep(1000);
    opened = true;
    gate.open();
  });
  const CUresult result = call();
  const bool waited = opened;
  returned = true;
  opener.join();
  need(result, "the call");
  need(cuCtxSynchronize());
  need(cuStreamSynchronize(held));
  return waited;
}

CUgraph new_graph() {
  CUgraph graph = nullptr;
  need(cuGraphCreate(&graph, 0));
  return graph;
}

void begin_capture(CUstream on, CUstreamCaptureMode mode) { need(cuStreamBeginCapture(on, mode)); }

CUgraph end_capture(CUstream on) {
  CUgraph graph = nullptr;
  need(cuStreamEndCapture(on, &graph));
  return graph;
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec exec = nullptr;
  need(cuGraphInstantiateWithFlags(&exec, graph, 0));
  return exec;
}

std::vector<CUgraphNode> nodes(CUgraph graph) {
  size_t count = 0;
  need(cuGraphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> list(count);
  if (count > 0) need(cuGraphGetNodes(graph, list.data(), &count));
  return list;
}

CUmodule module() {
  CUmodule loaded = nullptr;
  need(cuModuleLoadData(&loaded, kPtx));
  return loaded;
}

CUresult launch(CUmodule from, const char* kernel, CUstream on) {
  CUfunction function = nullptr;
  need(cuModuleGetFunction(&function, from, kernel));
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, nullptr, nullptr);
}

void* entry_point(const char* name, int version, cuuint64_t flags) {
  void* function = nullptr;
  cuGetProcAddress(name, &function, version, flags, nullptr);
  if (function == nullptr) skip("the driver is too old");
  return function;
}

}  // namespace memguard::conformance
