// Calls that the driver rejects and that nothing can repair: memguard says why.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

// A reservation of two granules and a handle of the same size, not yet mapped.
struct Unmapped {
  static constexpr std::size_t kSize = 2 * kGranule;
  const Address address = reserve_blocks(2);
  const CUmemGenericAllocationHandle handle = create_handle(kSize);

  Unmapped() { note_unsigned("at_reservation", address); }
  void map_whole() const { OK(cuMemMap(address, kSize, 0, handle, 0)); }
};

void unregister_host(Address address) { OK(cuMemHostUnregister(pointer(address))); }

CUarray create_array(std::size_t width, std::size_t height) {
  const CUDA_ARRAY_DESCRIPTOR shape{width, height, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  CUarray array = nullptr;
  OK(cuArrayCreate(&array, &shape));
  return array;
}

CUresult upload_to_array(CUarray array, const Side& from, const Extent& extent) {
  CUDA_MEMCPY2D description = describe_2d({on_device(0), from, extent});
  description.dstMemoryType = CU_MEMORYTYPE_ARRAY;
  description.dstArray = array;
  return cuMemcpy2D(&description);
}

CUresult create_too_much(CUmemGenericAllocationHandle* handle) {
  const CUmemAllocationProp properties = memory_of_device(0);
  return cuMemCreate(handle, 1024 * 1024 * kMiB, &properties, 0);
}

}  // namespace

// The driver takes a pitch of 0 for dense rows, but rejects any other that is too short.
CASE_AND_TWIN(frames_with_a_short_pitch) {
  Scene scene;
  CUarray array = create_array(640, 48);
  const Side frame = on_device(scene.device(640 * 48), faulty ? 160 : 640);
  CUresult result = CUDA_SUCCESS;
  for (int i = 0; i < 300; ++i) result = upload_to_array(array, frame, {640, 48});
  note("result", result);
  OK(cuArrayDestroy(array));
}

CASE_AND_TWIN(offset_and_width_above_pitch) {
  Scene scene;
  const Side from = on_device(scene.device(8192), 512).offset(faulty ? 213 : 212, 0);
  scene.blocking({on_host(scene.pageable(4096), 300), from, {300, 4}}, copy_2d);
}

CASE_AND_TWIN(rows_above_slice_height) {
  Scene scene;
  const Side to = on_device(scene.device(64 * kKiB), 512, faulty ? 13 : 17);
  scene.blocking({to, on_host(scene.pageable(16384), 300, 17), {300, 17, 2}}, copy_3d);
}

CASE_AND_TWIN(double_free) {
  const Address address = allocate_device(3000);
  note_unsigned("at_allocation", address);
  if (faulty) free_device(address);
  note("result", cuMemFree(address));
}

CASE_AND_TWIN(interior_free) {
  const Address address = allocate_device(3000);
  note("result", cuMemFree(faulty ? address + 700 : address));
  if (faulty) free_device(address);  // the failed free has not ended it
}

CASE_AND_TWIN(host_free_of_device_memory) {
  const Address address = allocate_device(3000);
  note("result", faulty ? cuMemFreeHost(pointer(address)) : cuMemFree(address));
  if (faulty) free_device(address);
}

CASE(plain_free_of_a_mapping) {
  Scene scene;
  note("result", cuMemFree(scene.blocks("#")));
}

CASE_AND_TWIN(double_unregister) {
  Scene scene;
  const Address host = scene.pageable(8192);
  OK(cuMemHostRegister(pointer(host), 8192, 0));
  if (faulty) unregister_host(host);
  note("failed", cuMemHostUnregister(pointer(host)) != CUDA_SUCCESS);
}

CASE_AND_TWIN(double_unmap_and_release) {
  const Address block = reserve_blocks(1);
  const CUmemGenericAllocationHandle handle = create_handle(kGranule);
  OK(cuMemMap(block, kGranule, 0, handle, 0));
  if (faulty) {
    unmap_block(block);
    release_handle(handle);
  }
  cuMemUnmap(block, kGranule);
  note("result", cuMemRelease(handle));
}

CASE_AND_TWIN(free_of_a_mapped_reservation) {
  const Unmapped memory;
  memory.map_whole();
  if (!faulty) OK(cuMemUnmap(memory.address, Unmapped::kSize));
  note("result", cuMemAddressFree(memory.address, Unmapped::kSize));
}

CASE_AND_TWIN(map_over_a_mapping) {
  const Unmapped memory;
  map_block(memory.address + kGranule);
  if (!faulty) unmap_block(memory.address + kGranule);
  note("result", cuMemMap(memory.address, Unmapped::kSize, 0, memory.handle, 0));
}

CASE(map_with_an_offset) {
  const Unmapped memory;
  note("result", cuMemMap(memory.address, kGranule, kGranule, memory.handle, 0));
}

CASE(map_part_of_a_handle) {
  const Unmapped memory;
  note("result", cuMemMap(memory.address, kGranule, 0, memory.handle, 0));
}

CASE(map_after_ignored_out_of_memory) {
  const Address block = reserve_blocks(1);
  CUmemGenericAllocationHandle handle = 0;
  CHECK_EQ(create_too_much(&handle), CUDA_ERROR_OUT_OF_MEMORY);
  note("failed", cuMemMap(block, kGranule, 0, handle, 0) != CUDA_SUCCESS);
}

CASE_AND_TWIN(access_over_a_hole) {
  Scene scene;
  const Address base = scene.blocks(faulty ? "##." : "###");
  note_unsigned("at_hole", base + 2 * kGranule);
  note("result", set_access(base, 3 * kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
}

CASE_AND_TWIN(unmap_half_a_mapping) {
  const Unmapped memory;
  memory.map_whole();
  note("result", cuMemUnmap(memory.address, faulty ? kGranule : Unmapped::kSize));
}

CASE_AND_TWIN(ipc_export_of_a_mapping) {
  Scene scene;
  CUipcMemHandle handle;
  note("result", cuIpcGetMemHandle(&handle, faulty ? scene.blocks("#") : scene.device(kGranule)));
}

CASE_AND_TWIN(ipc_export_of_freed_memory) {
  const Address block = allocate_device(kGranule);
  if (faulty) free_device(block);
  CUipcMemHandle handle;
  note("result", cuIpcGetMemHandle(&handle, block));
}

CASE(ipc_export_as_a_question) {
  Scene scene;
  CUipcMemHandle handle;
  CHECK(cuIpcGetMemHandle(&handle, scene.pinned(64)) != CUDA_SUCCESS);
  CHECK(cuIpcGetMemHandle(&handle, scene.pageable(64)) != CUDA_SUCCESS);
  note("result", cuIpcGetMemHandle(&handle, scene.pool(64)));
}

// Both ends are fine; the driver wants words to be aligned.
CASE_AND_TWIN(misaligned_fill) {
  Scene scene;
  const Address to = scene.device(3000) + (faulty ? 2 : 4);
  note_unsigned("at_target", to);
  scene.model.fill(on_device(to), {400}, 0x02020202);
  scene.conclude(cuMemsetD32(to, 0x02020202, 100));
}

// A kernel that reads the unmapped cache would fault; a trap stands in for it.
CASE(kernel_fault_after_unmap) {
  end_process_after_case();
  const Address cache = reserve_blocks(1);
  const Address weights = allocate_device(3000);
  const Address output = allocate_device(64);
  map_block(cache);
  unmap_block(cache);
  free_device(weights);
  note_unsigned("at_cache", cache);
  launch_kernel("crash");
  char host[64];
  cuCtxSynchronize();
  note("failed", cuMemcpyDtoH(host, output, sizeof host) != CUDA_SUCCESS);
}

CASE(unmap_of_mappings_and_holes) {
  const Address base = reserve_blocks(3);
  map_block(base);
  map_block(base + 2 * kGranule);
  OK(cuMemUnmap(base, 3 * kGranule));
  note("result", cuMemAddressFree(base, 3 * kGranule));
}

CASE(free_of_null) { note("result", cuMemFree(0)); }

// Allocators probe like this, free their caches and try again.
CASE(handled_out_of_memory) {
  CUdeviceptr address = 0;
  note("result", cuMemAlloc(&address, 1024 * 1024 * kMiB));
}

CASE(pitch_0_means_dense_rows) {
  Scene scene;
  const Copy dense{on_host(scene.pageable(4096), 400), on_device(scene.device(1200), 300), {300, 4}};
  scene.model.copy(dense.to, dense.from, dense.extent);
  scene.conclude(copy_2d({dense.to, on_device(dense.from.base, 0), dense.extent}, nullptr));
}
