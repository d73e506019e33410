// What the driver says of each kind of address.
#include <dlfcn.h>
#include <unistd.h>
#include <cstdio>
#include <thread>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

std::string place(Address start, size_t size, Address origin) {
  if (start == 0) return "none";
  return std::to_string(static_cast<long long>(start - origin)) + "+" + std::to_string(size);
}

/// "offset+size" from `origin`, or the error.
std::string range(Address origin, size_t offset = 0) {
  Address base = 0;
  size_t size = 0;
  const CUresult result = cuMemGetAddressRange(&base, &size, origin + offset);
  return result == CUDA_SUCCESS ? place(base, size, origin) : "error " + std::to_string(result);
}

/// What cuPointerGetAttributes gives, and the result of cuPointerGetAttribute for the memory type.
std::string attributes(Address origin, size_t offset = 0) {
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_MAPPED,           CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  uint64_t values[std::size(asked)] = {};
  void* places[std::size(asked)];
  for (size_t i = 0; i < std::size(asked); ++i) places[i] = &values[i];
  const CUresult result = cuPointerGetAttributes(std::size(asked), asked, places, origin + offset);
  if (result != CUDA_SUCCESS) return "error " + std::to_string(result);
  const auto [type, device, owner, is_managed, start, size, mapped, pool] = values;
  const CUresult single = cuPointerGetAttribute(places[0], asked[0], origin + offset);
  return "type " + std::to_string(type) + " device " + std::to_string(static_cast<int>(device)) + " " +
         place(start, size, origin) + (owner != 0 ? " context" : "") + (is_managed != 0 ? " managed" : "") +
         (mapped != 0 ? " mapped" : "") + (pool != 0 ? " pool" : "") +
         (single != 0 ? " single " + std::to_string(single) : "");
}

std::string access(Address address) {
  const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  unsigned long long flags = 0;
  const CUresult result = cuMemGetAccess(&flags, &location, address);
  return result == CUDA_SUCCESS ? std::to_string(flags) : "error " + std::to_string(result);
}

std::string host_pointer(Address address) {
  Address answer = 0;
  const CUresult result = cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_HOST_POINTER, address);
  if (result != CUDA_SUCCESS) return "error " + std::to_string(result);
  return answer == address ? "same" : "another";
}

bool cpu_can_read(Address address) {
  int ends[2] = {};
  OK(pipe(ends));
  return write(ends[1], host(address), 1) == 1;
}

constexpr const char* kUnknown = "type 0 device -2 none single 1";

std::string symbol_for(const char* name, int version, cuuint64_t flags = 0) {
  void* function = nullptr;
  CUdriverProcAddressQueryResult status{};
  const CUresult result = cuGetProcAddress(name, &function, version, flags, &status);
  if (function == nullptr) return "result " + std::to_string(result) + " status " + std::to_string(status);
  for (const char* abi : {"", "_v2", "_v3"}) {
    for (const char* twin : {"", "_ptds", "_ptsz"}) {
      std::string symbol = std::string(name) + abi + twin;
      if (dlsym(RTLD_DEFAULT, symbol.c_str()) == function) return symbol;
    }
  }
  return "not an export";
}

}  // namespace

CHECK(pointers_to_allocations) {
  const Address device = plain(1000);
  EXPECT(range(device, 999), "0+1000");
  EXPECT(range(device, 1000), "error 500");
  EXPECT(attributes(device, 10), "type 2 device 0 0+1000 context mapped");
  EXPECT(access(device), "0");
  const Address shared = managed(1000);
  EXPECT(range(shared, 10), "0+1000");
  EXPECT(attributes(shared), "type 2 device 0 0+1000 context managed mapped");
  Address pitched = 0;
  size_t pitch = 0;
  OK(cuMemAllocPitch(&pitched, &pitch, 528, 66, 8));
  EXPECT(pitch, 1024);
  EXPECT(range(pitched), "0+67584");
  Address global = 0;
  OK(cuModuleGetGlobal(&global, nullptr, module(), "table"));
  EXPECT(range(global), "0+64");
  EXPECT(attributes(global), "type 2 device 0 0+64 context mapped");
  OK(cuMemFree(device));
  EXPECT(range(device), "error 500");
  EXPECT(attributes(device), kUnknown);
}

CHECK(pointers_to_the_host) {
  const Address locked = pinned(1000);
  EXPECT(range(locked, 10), "0+1000");
  EXPECT(attributes(locked, 10), "type 1 device 0 0+1000 context mapped");
  const Address buffer = registered(kPage, 1000);
  EXPECT(range(buffer, 10), "0+1000");
  EXPECT(attributes(buffer, 10), "type 1 device 0 0+1000 context mapped");
  EXPECT(range(buffer, 1000), "error 500");
  EXPECT(attributes(buffer, 1000), kUnknown);
  EXPECT(range(0), "error 500");
  EXPECT(attributes(0), kUnknown);
}

CHECK(pointers_to_mappings) {
  const Address base = blocks("##.nr");
  EXPECT(range(base, 10), "0+2097152");
  EXPECT(range(base, kG), "2097152+2097152");
  EXPECT(range(base, 2 * kG), "error 500");
  EXPECT(range(base, 3 * kG), "error 500");
  EXPECT(range(base, 4 * kG), "8388608+2097152");
  EXPECT(attributes(base, kG), "type 2 device 0 0+10485760 mapped");
  EXPECT(attributes(base, 2 * kG), "type 0 device -2 0+10485760 single 1");
  EXPECT(attributes(blocks("..")), "type 0 device -2 0+4194304 single 1");
  EXPECT(attributes(base, 3 * kG), "type 2 device 0 0+10485760 mapped");
  EXPECT(access(base + 10), "3");
  EXPECT(access(base + 2 * kG), "error 1");
  EXPECT(access(base + 3 * kG), "0");
  EXPECT(access(base + 4 * kG), "1");
}

CHECK(pointers_to_a_pool) {
  CUstream on = stream();
  const Address block = pooled(1000, on);
  EXPECT(range(block, 10), "0+1000");
  EXPECT(attributes(block), "type 2 device 0 0+1000 mapped pool");
  OK(cuMemFreeAsync(block, on));
  EXPECT(range(block), "error 500");
  EXPECT(attributes(block), kUnknown);
  OK(cuStreamSynchronize(on));
  EXPECT(range(block), "error 500");
  EXPECT(attributes(block), kUnknown);
}

CHECK(plain_memory_freed_by_a_stream) {
  CUstream on = stream();
  const Address out = pinned(1000);
  for (const size_t size : {size_t{1000}, 4 * kG}) {
    const Address block = plain(size, 3);
    const Gate gate(on);
    OK(cuMemcpyDtoHAsync(host(out), block, 1000, on));
    OK(cuMemFreeAsync(block, on));
    about(std::to_string(size) + " bytes, before the stream gets there");
    const std::string whole = "0+" + std::to_string(size);
    EXPECT(range(block), whole);
    EXPECT(attributes(block), "type 2 device 0 " + whole + " context mapped");
    gate.open();
    OK(cuStreamSynchronize(on));
    about(std::to_string(size) + " bytes, afterwards");
    EXPECT(host(out)[0], 3);
    EXPECT(range(block), "error 500");
    EXPECT(attributes(block), kUnknown);
    EXPECT(cuMemcpyDtoH(host(out), block, 1000), 1);
    EXPECT(cuMemGetAddressRange(nullptr, nullptr, block), 0);
  }
  about("with nothing asked for, no address is looked up");
  EXPECT(cuMemGetAddressRange(nullptr, nullptr, pageable(64)), 0);
}

RISKY_CHECK(pools_on_the_host, kProcess) {
  CUmemoryPool pool = host_pool();
  const Address device = plain(1000);
  const CUmemAccessDesc right{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemLocation location = right.location;
  CUmemAccess_flags flags{};
  OK(cuMemPoolGetAccess(&flags, pool, &location));
  EXPECT(flags, 0);
  Address block = 0;
  need(cuMemAllocFromPoolAsync(&block, 1000, pool, nullptr));
  OK(cuStreamSynchronize(nullptr));
  for (const int round : {1, 2}) {
    about(round == 1 ? "the device has no rights" : "the device has rights");
    EXPECT(range(block, 10), round == 1 ? "error 500" : "0+1000");
    EXPECT(attributes(block), "type 1 device 0 none mapped pool");
    EXPECT(host_pointer(block), "same");
    host(block)[0] = round;
    OK(cuMemcpyHtoD(device, host(block), 1000));
    EXPECT(byte_at(device), round);
    OK(cuMemPoolSetAccess(pool, &right, 1));
  }
  OK(cuMemFreeAsync(block, nullptr));
  EXPECT(attributes(block), kUnknown);
  about("under capture");
  CUstream on = stream();
  begin_capture(on);
  EXPECT(cuMemAllocFromPoolAsync(&block, 1000, pool, on), 801);
}

RISKY_CHECK(mappings_on_the_host, kProcess) {
  const Address device = plain(64, 5);
  int version = 0;
  OK(cuDriverGetVersion(&version));
  for (const CUmemLocationType type : {CU_MEM_LOCATION_TYPE_HOST_NUMA, CU_MEM_LOCATION_TYPE_HOST}) {
    if (type == CU_MEM_LOCATION_TYPE_HOST && version < 13000) break;
    const std::string subject = "location " + std::to_string(type);
    CUmemAllocationProp properties = device_memory();
    properties.location = {type, 0};
    const CUmemAccessDesc right{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    const Address base = reserve(kG);
    about(subject + ", no rights");
    need(cuMemCreate(&handle, kG, &properties, 0));
    need(cuMemMap(base, kG, 0, handle, 0));
    EXPECT(cpu_can_read(base), false);
    EXPECT(attributes(base), "type 1 device 0 0+2097152 mapped");

    about(subject + ", the host has rights");
    need(cuMemSetAccess(base, kG, &right, 1));
    unsigned long long flags = 0;
    OK(cuMemGetAccess(&flags, &right.location, base));
    EXPECT(flags, 3);
    EXPECT(access(base), "0");
    EXPECT(range(base), "error 500");
    EXPECT(host_pointer(base), "same");
    EXPECT(cpu_can_read(base), true);
    OK(cuMemcpyDtoH(host(base), device, 64));

    about(subject + ", the device has rights too");
    OK(grant(base, kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    EXPECT(range(base), "none");
    EXPECT(attributes(base), "type 1 device 0 0+2097152 mapped");
    OK(cuMemcpyDtoH(host(base), device, 64));
    OK(cuMemsetD8(base + 1, 6, 1));
    OK(cuCtxSynchronize());
    EXPECT(host(base)[0] * 10 + host(base)[1], 56);
    OK(cuMemUnmap(base, kG));
    EXPECT(cpu_can_read(base), false);
    about(subject + ", as a right to device memory");
    EXPECT(cuMemSetAccess(blocks("#"), kG, &right, 1), 801);
  }
}

CHECK(pointers_owned_by_a_graph) {
  CUstream on = stream();
  begin_capture(on);
  const Address block = pooled(1000, on);
  about("during capture");
  EXPECT(range(block), "error 500");
  EXPECT(attributes(block), kUnknown);
  CUgraphExec exec = instantiate(end_capture(on));
  about("before launch");
  EXPECT(range(block), "error 500");
  EXPECT(attributes(block), kUnknown);
  OK(cuGraphLaunch(exec, on));
  about("launched");
  EXPECT(range(block), "0+1000");
  EXPECT(attributes(block), "type 2 device 0 0+1000 mapped");
  EXPECT(cuGraphLaunch(exec, on), 1);
  OK(cuMemFreeAsync(block, on));
  about("freed");
  EXPECT(range(block), "error 500");
  EXPECT(attributes(block), kUnknown);
}

CHECK(without_a_current_context) {
  const Address device = plain(1000);
  const Address locked = pinned(1000);
  const Address mapping = blocks("#");
  CUstream on = stream();
  std::thread([&] {
    EXPECT(range(device), "error 201");
    EXPECT(range(mapping), "error 201");
    EXPECT(attributes(device), "type 2 device 0 0+1000 context mapped");
    EXPECT(attributes(mapping), "type 2 device 0 0+2097152 mapped");
    EXPECT(access(mapping), "3");
    EXPECT(cuMemcpyHtoD(device, host(locked), 1), 201);
    EXPECT(cuMemcpyHtoDAsync(device, host(locked), 1, on), 0);
    CUstreamCaptureStatus status{};
    EXPECT(cuStreamIsCapturing(on, &status), 0);
    EXPECT(cuStreamIsCapturing(nullptr, &status), 201);
    EXPECT(cuStreamSynchronize(on), 0);
    EXPECT(cuMemUnmap(mapping, kG), 0);
    EXPECT(cuMemFree(device), 0);
    EXPECT(cuMemFreeHost(host(locked)), 0);
  }).join();
}

CHECK(entry_points) {
  constexpr cuuint64_t kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EXPECT(symbol_for("cuMemcpyHtoD", 2000), "cuMemcpyHtoD");
  EXPECT(symbol_for("cuMemcpyHtoD", 3020), "cuMemcpyHtoD_v2");
  EXPECT(symbol_for("cuMemcpyHtoD", 12000, kPerThread), "cuMemcpyHtoD_v2_ptds");
  EXPECT(symbol_for("cuMemcpyAsync", 7000, kPerThread), "cuMemcpyAsync_ptsz");
  EXPECT(symbol_for("cuMemAlloc", 12000, kPerThread), "cuMemAlloc_v2");
  EXPECT(symbol_for("cuGetProcAddress", 11030), "cuGetProcAddress");
  EXPECT(symbol_for("cuGetProcAddress", 12000), "cuGetProcAddress_v2");
  EXPECT(symbol_for("cuStreamGetCaptureInfo", 11030), "cuStreamGetCaptureInfo_v2");
  EXPECT(symbol_for("cuMemAlloc", 99000), "result 1 status 0");
  EXPECT(symbol_for("cuMemAllocAsync", 11000), "result 0 status 2");
  EXPECT(symbol_for("cuMemAlloc_v2", 12000), "result 0 status 1");
  EXPECT(symbol_for("", 12000), "result 0 status 1");
  void* function = nullptr;
  using FirstAbi = CUresult (*)(const char*, void**, int, cuuint64_t);
  EXPECT(reinterpret_cast<FirstAbi>(entry_point("cuGetProcAddress", 11030))("cuNothing", &function, 12000, 0),
         500);
  unsigned narrow = 0;
  EXPECT(reinterpret_cast<CUresult (*)(unsigned*, unsigned)>(entry_point("cuMemAlloc", 2000))(&narrow, 64),
         201);
}

/// Reads a handle from standard input, and says what it sees before and after the exporter's free.
int run_importer() {
  CUcontext own = nullptr;
  CUipcMemHandle handle{};
  Address imported = 0;
  uint8_t byte = 0;
  if (cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&own, 0) != 0 || cuCtxSetCurrent(own) != 0) return 1;
  if (std::fread(&handle, sizeof handle, 1, stdin) != 1) return 1;
  const CUresult opened = cuIpcOpenMemHandle(&imported, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  dprintf(STDOUT_FILENO, "open %d, range %s, %s\n", opened, range(imported).c_str(),
          attributes(imported).c_str());
  const CUresult last = cuMemsetD8(imported + 999, 9, 1);
  const CUresult past = cuMemcpyDtoH(&byte, imported + 1000, 1);
  Address again = 0;
  const CUresult reopened = cuIpcOpenMemHandle(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  const CUresult closed = cuIpcCloseMemHandle(again);
  cuCtxSynchronize();
  dprintf(STDOUT_FILENO, "last %d, past %d, reopen %d, same %d, close %d\n", last, past, reopened,
          again == imported, closed);
  std::getchar();
  const CUresult copied = cuMemcpyDtoH(&byte, imported, 1);
  const CUresult final_close = cuIpcCloseMemHandle(imported);
  dprintf(STDOUT_FILENO, "copy %d, byte %d, close %d, again %d\n", copied, byte, final_close,
          cuIpcCloseMemHandle(imported));
  return 0;
}

CHECK(memory_shared_between_processes) {
  plain(1000);  // so that the exported block is not the first of its granule
  const Address exported = plain(1000, 6);
  CUipcMemHandle handle{};
  EXPECT(cuIpcGetMemHandle(&handle, blocks("#")), 1);
  EXPECT(cuIpcGetMemHandle(&handle, pooled(64, stream())), 1);
  EXPECT(cuIpcGetMemHandle(&handle, pinned(64)), 1);
  EXPECT(cuIpcGetMemHandle(&handle, exported + 8), 0);
  OK(cuIpcGetMemHandle(&handle, exported));
  Address own = 0;
  EXPECT(cuIpcOpenMemHandle(&own, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS), 201);

  int requests[2] = {};
  OK(pipe(requests));
  const std::string command =
      "exec /proc/" + std::to_string(getpid()) + "/exe --importer </dev/fd/" + std::to_string(requests[0]);
  FILE* answers = popen(command.c_str(), "r");
  const auto answer = [&] {
    char line[200] = "";
    const std::string text = std::fgets(line, sizeof line, answers) != nullptr ? line : "nothing";
    return text.substr(0, text.find('\n'));
  };
  EXPECT(write(requests[1], &handle, sizeof handle), sizeof handle);
  EXPECT(answer(), "open 0, range 0+1000, type 2 device 0 0+1000 context mapped");
  EXPECT(answer(), "last 0, past 1, reopen 0, same 1, close 0");
  EXPECT(byte_at(exported + 999), 9);
  OK(cuMemFree(exported));
  EXPECT(write(requests[1], "\n", 1), 1);
  EXPECT(answer(), "copy 0, byte 6, close 0, again 1");
  OK(pclose(answers));
}

}  // namespace memguard::conformance
