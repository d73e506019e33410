// What ends each kind of memory, and what does not.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

// For cases that end a context, which a Scene's stream would not survive.
void round_trip(Address address) {
  const char sent[] = "there and back";
  char received[sizeof sent] = "";
  const CUresult result = cuMemcpyHtoD(address, sent, sizeof sent);
  note("result", result);
  if (result == CUDA_SUCCESS) OK(cuMemcpyDtoH(received, address, sizeof sent));
  note("bytes", std::strcmp(sent, received) == 0 ? "right" : "untouched");
}

// A new context maps host memory too, and may be given the addresses of the old one.
void round_trip_after_a_context(Address address) {
  std::array<int, 2> ends{};
  OK(pipe(ends.data()));
  const bool is_the_hosts = write(ends[1], pointer(address), 1) == 1;
  for (const int end : ends) close(end);
  is_the_hosts ? note("skipped", "the host has the address now") : round_trip(address);
}

void free_in_stream(Address address, CUstream stream) { OK(cuMemFreeAsync(address, stream)); }

void release_primary_context() { OK(cuDevicePrimaryCtxRelease(0)); }

void destroy_context(CUcontext context) { OK(cuCtxDestroy(context)); }

bool primary_context_is_active() {
  unsigned flags = 0;
  int active = 0;
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  return active != 0;
}

CUcontext create_context() {
  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  OK(cuCtxCreate(&context, nullptr, 0, 0));
#else
  OK(cuCtxCreate(&context, 0, 0));
#endif
  return context;
}

// Large enough that the driver gives the address up, and does not keep it for its small blocks.
constexpr std::size_t kLarge = 8 * kMiB;

}  // namespace

CASE_AND_TWIN(download_after_free) {
  Scene scene;
  const Address from = scene.device(3000);
  if (faulty) scene.free_early(from);
  note_unsigned("at_fault", from + 100);
  scene.blocking({on_host(scene.pageable(4096)), on_device(from + 100), {2000}}, copy_1d);
}

CASE_AND_TWIN(undirected_after_free) {
  Scene scene;
  const Address to = scene.device(4096);
  const Address from = scene.device(kLarge);
  if (faulty) scene.free_early(from);
  scene.blocking({on_device(to), on_device(from).labelled(Label::kUnified), {2000}}, copy_1d);
}

CASE_AND_TWIN(upload_after_free_async) {
  Scene scene;
  CUdeviceptr address = 0;
  OK(cuMemAllocAsync(&address, 3000, scene.stream));
  if (faulty) free_in_stream(address, scene.stream);
  OK(cuStreamSynchronize(scene.stream));
  round_trip(address);
  if (!faulty) free_device(address);  // a plain free ends pool memory too
}

CASE(pool_memory_after_plain_free) {
  Scene scene;
  const Address address = scene.pool(3000);
  scene.free_early(address);
  round_trip(address);
}

CASE(upload_from_freed_pinned_memory) {
  Scene scene;
  const Address to = scene.device(4096);
  void* pinned = nullptr;
  OK(cuMemAllocHost(&pinned, kLarge));
  OK(cuMemFreeHost(pinned));
  scene.conclude(cuMemcpyHtoD(to, pinned, 2000));
}

CASE(upload_after_reset) {
  const Address address = allocate_device(kLarge) + kLarge / 2;
  reset_device();
  round_trip_after_a_context(address);
}

CASE(free_after_reset) {
  const Address address = allocate_device(3000);
  reset_device();
  note("result", cuMemFree(address));
}

CASE_AND_TWIN(upload_after_last_release) {
  CUcontext again = nullptr;
  OK(cuDevicePrimaryCtxRetain(&again, 0));
  const Address address = allocate_device(kLarge);
  release_primary_context();
  // Each reset in this process has added a reference.
  for (int i = 0; faulty && i < 16 && primary_context_is_active(); ++i) release_primary_context();
  use_device(0);
  round_trip_after_a_context(address);
  if (!faulty) free_device(address);
}

// The twin's memory belongs to the context that stays.
CASE_AND_TWIN(upload_after_context_destroy) {
  const Address lasting = allocate_device(3000);
  CUcontext context = create_context();
  const Address doomed = allocate_device(kLarge);
  destroy_context(context);
  use_device(0);
  round_trip_after_a_context(faulty ? doomed : lasting);
  free_device(lasting);
}

CASE(mapping_and_pool_survive_a_reset) {
  const Address block = reserve_blocks(1);
  map_block(block);
  CUdeviceptr pooled = 0;
  OK(cuMemAllocAsync(&pooled, 3000, nullptr));
  OK(cuCtxSynchronize());
  reset_device();
  OK(cuMemsetD8(block, 1, 100));
  round_trip(pooled);
  free_device(pooled);
  unmap_block(block);
  OK(cuMemAddressFree(block, kGranule));
}

// The twin stops after the release that the retain allows.
CASE_AND_TWIN(release_beyond_the_retains) {
  const Address block = reserve_blocks(1);
  const CUmemGenericAllocationHandle handle = create_handle(kGranule);
  OK(cuMemMap(block, kGranule, 0, handle, 0));
  CUmemGenericAllocationHandle retained = 0;
  OK(cuMemRetainAllocationHandle(&retained, pointer(block)));
  release_handle(handle);
  if (faulty) release_handle(retained);
  unmap_block(block);
  note("result", cuMemRelease(retained));
  OK(cuMemAddressFree(block, kGranule));
}

CASE(address_is_allocated_again) {
  Scene scene;
  scene.free_early(scene.device(1000));
  scene.blocking({on_device(scene.device(1024)), on_host(scene.pageable(1024)), {1024}}, copy_1d);
}

CASE(block_is_mapped_again) {
  Scene scene;
  const Address block = scene.blocks("#");
  unmap_block(block);
  map_block(block);
  round_trip(block);
}

CASE(host_takes_over_a_freed_address) {
  Scene scene;
  const Address to = scene.device(4096);
  const Address address = allocate_device(kLarge);
  free_device(address);
  const auto map_there = [&](int protection, int fixed) {
    return mmap(pointer(address), kLarge, protection, MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0) ==
           pointer(address);
  };
  // A driver that keeps its placeholder pages gets them back at the end.
  const bool vacant = map_there(PROT_READ | PROT_WRITE, MAP_FIXED_NOREPLACE);
  if (!vacant) CHECK(map_there(PROT_READ | PROT_WRITE, MAP_FIXED));
  scene.model.watch(Label::kHost, address, 8192);
  OK(cuMemcpyHtoD(to, pointer(address), 4096));
  scene.model.copy(on_device(to), on_host(address), {4096});
  scene.blocking({on_host(address + 4096).labelled(Label::kUnified), on_device(to), {4096}}, copy_1d);
  CHECK(vacant ? munmap(pointer(address), kLarge) == 0 : map_there(PROT_NONE, MAP_FIXED));
}

CASE(host_memory_after_unregister) {
  Scene scene;
  const Address host = scene.pageable(16384);
  OK(cuMemHostRegister(pointer(host), 4096, 0));
  OK(cuMemHostUnregister(pointer(host)));
  scene.blocking({on_device(scene.device(16384)), on_host(host), {16384}}, copy_1d);
}

CASE(mapping_for_the_host_alone) {
  Scene scene;
  CUmemAllocationProp properties = memory_of_device(0);
  properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  const CUmemAccessDesc right{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  const Address block = reserve_blocks(1);
  OK(cuMemCreate(&handle, kGranule, &properties, 0));
  OK(cuMemMap(block, kGranule, 0, handle, 0));
  OK(cuMemSetAccess(block, kGranule, &right, 1));
  scene.model.watch(Label::kHost, block, 4096);
  scene.blocking({on_host(block + 64), on_device(scene.device(1024)), {1000}}, copy_1d);
}

CASE(module_global) {
  Scene scene;
  scene.free_early(scene.device(256));  // the global may get this address
  CUmodule loaded = load_module();
  CUdeviceptr table = 0;
  std::size_t size = 0;
  OK(cuModuleGetGlobal(&table, &size, loaded, "table"));
  scene.model.watch(Label::kDevice, table, size);
  scene.blocking({on_device(table + 6), on_host(scene.pageable(256)), {250}}, copy_1d);
  OK(cuModuleUnload(loaded));
}

CASE(managed_memory_labelled_host) {
  Scene scene;
  const Address managed = scene.managed(1024);
  scene.blocking({on_host(managed), on_device(scene.device(1024)), {1000}}, copy_1d);
}
