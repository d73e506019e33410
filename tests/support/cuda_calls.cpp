#include "tests/support/cuda_calls.h"

#include <string>

namespace memguard::test {
namespace {

constexpr char kModule[] = R"(.version 7.0
.target sm_50
.address_size 64
.visible .global .align 4 .b8 table[256];
.visible .entry nothing()
{
  ret;
}
.visible .entry crash()
{
  trap;
}
)";

bool several_devices = false;

// Makes the owner of an address current for a while, since another device may have no right to it.
class OwnerScope {
 public:
  explicit OwnerScope(Address address) {
    if (!several_devices) return;
    int ordinal = 0;
    OK(cuCtxGetCurrent(&previous_));
    OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
    use_device(ordinal);
  }
  ~OwnerScope() {
    if (previous_ != nullptr) cuCtxSetCurrent(previous_);
  }

 private:
  CUcontext previous_ = nullptr;
};

CUmemorytype memory_type(Label label) {
  if (label == Label::kHost) return CU_MEMORYTYPE_HOST;
  return label == Label::kDevice ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED;
}

template <typename Description>
Description describe_rows(const Copy& copy) {
  Description description{};
  description.srcMemoryType = memory_type(copy.from.label);
  description.dstMemoryType = memory_type(copy.to.label);
  if (copy.from.label == Label::kHost) {
    description.srcHost = pointer(copy.from.base);
  } else {
    description.srcDevice = copy.from.base;
  }
  if (copy.to.label == Label::kHost) {
    description.dstHost = pointer(copy.to.base);
  } else {
    description.dstDevice = copy.to.base;
  }
  description.srcXInBytes = copy.from.x;
  description.srcY = copy.from.y;
  description.srcPitch = copy.from.pitch;
  description.dstXInBytes = copy.to.x;
  description.dstY = copy.to.y;
  description.dstPitch = copy.to.pitch;
  description.WidthInBytes = copy.extent.width;
  description.Height = copy.extent.height;
  return description;
}

template <typename Description>
Description describe_slices(const Copy& copy) {
  auto description = describe_rows<Description>(copy);
  description.srcZ = copy.from.z;
  description.srcHeight = copy.from.slice_rows;
  description.dstZ = copy.to.z;
  description.dstHeight = copy.to.slice_rows;
  description.Depth = copy.extent.depth;
  return description;
}

const bool kPrologueSet = set_case_prologue([] { use_device(0); });

}  // namespace

void read_device(void* to, Address from, std::size_t size) {
  const OwnerScope owner(from);
  OK(cuMemcpyDtoH(to, from, size));
}

void write_device(Address to, const void* from, std::size_t size) {
  const OwnerScope owner(to);
  OK(cuMemcpyHtoD(to, from, size));
  OK(cuStreamSynchronize(nullptr));  // an upload from pageable memory may return before it has arrived
}

CUcontext use_device(int ordinal) {
  static CUcontext contexts[2];
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  OK(cuInit(0));
  OK(cuDeviceGet(&device, ordinal));
  OK(cuDevicePrimaryCtxGetState(device, &flags, &active));
  if (active == 0 || contexts[ordinal] == nullptr) OK(cuDevicePrimaryCtxRetain(&contexts[ordinal], device));
  OK(cuCtxSetCurrent(contexts[ordinal]));
  several_devices = several_devices || ordinal != 0;
  return contexts[ordinal];
}

void reset_device() {
  OK(cuDevicePrimaryCtxReset(0));
  use_device(0);
}

Address allocate_device(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, size));
  return address;
}

void free_device(Address address) { OK(cuMemFree(address)); }

CUmemAllocationProp memory_of_device(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  return properties;
}

CUmemGenericAllocationHandle create_handle(std::size_t size, int ordinal) {
  const CUmemAllocationProp properties = memory_of_device(ordinal);
  CUmemGenericAllocationHandle handle = 0;
  OK(cuMemCreate(&handle, size, &properties, 0));
  return handle;
}

void release_handle(CUmemGenericAllocationHandle handle) { OK(cuMemRelease(handle)); }

Address reserve_blocks(std::size_t count, Address wanted) {
  CUdeviceptr address = 0;
  OK(cuMemAddressReserve(&address, count * kGranule, 0, wanted, 0));
  return address;
}

CUresult set_access(Address address, std::size_t size, CUmemAccess_flags rights, int ordinal) {
  const CUmemAccessDesc access{memory_of_device(ordinal).location, rights};
  return cuMemSetAccess(address, size, &access, 1);
}

void map_block(Address address, CUmemAccess_flags rights, int ordinal) {
  const CUmemGenericAllocationHandle handle = create_handle(kGranule, ordinal);
  OK(cuMemMap(address, kGranule, 0, handle, 0));
  if (rights != CU_MEM_ACCESS_FLAGS_PROT_NONE) OK(set_access(address, kGranule, rights, ordinal));
  release_handle(handle);
}

void unmap_block(Address address) { OK(cuMemUnmap(address, kGranule)); }

CUmodule load_module() {
  CUmodule loaded = nullptr;
  OK(cuModuleLoadData(&loaded, kModule));
  return loaded;
}

CUfunction load_kernel(const char* name, const char* parameters, const char* body) {
  const std::string ptx = std::string(".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry ") +
                          name + '(' + parameters + ")\n" + body + '\n';
  CUmodule loaded = nullptr;
  CUfunction kernel = nullptr;
  OK(cuModuleLoadData(&loaded, ptx.c_str()));
  OK(cuModuleGetFunction(&kernel, loaded, name));
  return kernel;
}

void launch_kernel(const char* name, CUstream stream) {
  CUfunction kernel = nullptr;
  OK(cuModuleGetFunction(&kernel, load_module(), name));
  OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
}

CUDA_MEMCPY2D describe_2d(const Copy& copy) { return describe_rows<CUDA_MEMCPY2D>(copy); }

CUDA_MEMCPY3D describe_3d(const Copy& copy) { return describe_slices<CUDA_MEMCPY3D>(copy); }

CUDA_MEMCPY3D_PEER describe_peer(const Copy& copy, CUcontext to, CUcontext from) {
  auto description = describe_slices<CUDA_MEMCPY3D_PEER>(copy);
  description.dstContext = to;
  description.srcContext = from;
  return description;
}

CUresult copy_1d(const Copy& copy, CUstream stream) {
  const Address to = copy.to.base;
  const Address from = copy.from.base;
  const std::size_t size = copy.extent.width;
  const auto labels = [&](Label source, Label target) {
    return copy.from.label == source && copy.to.label == target;
  };
  if (labels(Label::kHost, Label::kDevice)) {
    return stream ? cuMemcpyHtoDAsync(to, pointer(from), size, stream)
                  : cuMemcpyHtoD(to, pointer(from), size);
  }
  if (labels(Label::kDevice, Label::kHost)) {
    return stream ? cuMemcpyDtoHAsync(pointer(to), from, size, stream)
                  : cuMemcpyDtoH(pointer(to), from, size);
  }
  if (labels(Label::kDevice, Label::kDevice)) {
    return stream ? cuMemcpyDtoDAsync(to, from, size, stream) : cuMemcpyDtoD(to, from, size);
  }
  return stream ? cuMemcpyAsync(to, from, size, stream) : cuMemcpy(to, from, size);
}

CUresult copy_2d(const Copy& copy, CUstream stream) {
  const CUDA_MEMCPY2D description = describe_2d(copy);
  return stream ? cuMemcpy2DAsync(&description, stream) : cuMemcpy2D(&description);
}

CUresult copy_2d_unaligned(const Copy& copy, CUstream stream) {
  const CUDA_MEMCPY2D description = describe_2d(copy);
  return stream ? cuMemcpy2DAsync(&description, stream) : cuMemcpy2DUnaligned(&description);
}

CUresult copy_2d_without_pitch(const Copy& copy, CUstream stream) {
  Copy given = copy;
  given.to.pitch = 0;
  return copy_2d(given, stream);
}

CUresult copy_3d(const Copy& copy, CUstream stream) {
  const CUDA_MEMCPY3D description = describe_3d(copy);
  return stream ? cuMemcpy3DAsync(&description, stream) : cuMemcpy3D(&description);
}

CUresult copy_3d_peer(const Copy& copy, CUstream stream) {
  CUcontext current = nullptr;
  OK(cuCtxGetCurrent(&current));
  const CUDA_MEMCPY3D_PEER description = describe_peer(copy, current, current);
  return stream ? cuMemcpy3DPeerAsync(&description, stream) : cuMemcpy3DPeer(&description);
}

CUresult fill_2d(const Side& to, const Extent& extent, std::uint32_t value, std::size_t element,
                 CUstream stream) {
  const auto fill = [&](auto blocking, auto queued, auto narrowed) {
    const std::size_t count = extent.width / element;
    return stream ? queued(to.row(0, 0), to.pitch, narrowed, count, extent.height, stream)
                  : blocking(to.row(0, 0), to.pitch, narrowed, count, extent.height);
  };
  if (element == 1) return fill(cuMemsetD2D8, cuMemsetD2D8Async, static_cast<unsigned char>(value));
  if (element == 2) return fill(cuMemsetD2D16, cuMemsetD2D16Async, static_cast<unsigned short>(value));
  return fill(cuMemsetD2D32, cuMemsetD2D32Async, value);
}

// The global mode is the strictest: a repair that makes a call which is unsafe under capture fails there.
void begin_capture(CUstream stream) { OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

CUgraph end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

CUresult run_capture(CUstream stream) {
  CUgraph graph = end_capture(stream);
  CUgraphExec executable = nullptr;
  const CUresult result = cuGraphInstantiateWithFlags(&executable, graph, 0);
  OK(cuGraphDestroy(graph));
  if (result != CUDA_SUCCESS) return result;
  const CUresult launched = cuGraphLaunch(executable, stream);
  OK(cuStreamSynchronize(stream));
  OK(cuGraphExecDestroy(executable));
  return launched;
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  return executable;
}

}  // namespace memguard::test
