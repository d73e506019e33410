// Frees, mapping calls, and what outlives a context.
#include <unistd.h>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

// By name, since the headers deprecate them.
CUresult attach(CUcontext* out) {
  return reinterpret_cast<CUresult (*)(CUcontext*, unsigned)>(entry_point("cuCtxAttach", 2000))(out, 0);
}

CUresult detach(CUcontext handle) {
  return reinterpret_cast<CUresult (*)(CUcontext)>(entry_point("cuCtxDetach", 2000))(handle);
}

/// A green context, current until it is destroyed.
struct Green {
  Green() {
    CUdevResource whole{};
    CUdevResource part{};
    CUdevResourceDesc description = nullptr;
    unsigned groups = 1;
    need(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    need(cuDevSmResourceSplitByCount(&part, &groups, &whole, nullptr, 0, 8));
    need(cuDevResourceGenerateDesc(&description, &part, 1));
    need(cuGreenCtxCreate(&handle, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    need(cuCtxFromGreenCtx(&converted, handle));
    need(cuCtxSetCurrent(converted));
  }

  void destroy() const {
    need(cuCtxSetCurrent(primary));
    need(cuGreenCtxDestroy(handle));
  }

  std::string name(CUcontext other) const {
    if (other == converted) return "green";
    return other == primary ? "primary" : "another";
  }

  CUcontext primary = context();
  CUgreenCtx handle = nullptr;
  CUcontext converted = nullptr;
};

}  // namespace

CHECK(freeing) {
  CUstream on = stream();
  const Address out = pageable(64);
  const Address block = plain(64);
  EXPECT(cuMemFree(block + 8), 1);
  OK(cuMemFree(block));
  EXPECT(cuMemFree(block), 1);
  EXPECT(cuMemcpyDtoH(host(out), block, 64), 1);
  EXPECT(plain(64) == block, true);
  const Address large = plain(4 * kG);
  OK(cuMemFree(large));
  EXPECT(plain(4 * kG) == large, true);
  about("pool");
  const Address from_pool = pooled(64, on);
  EXPECT(cuMemFreeAsync(from_pool + 8, on), 1);
  OK(cuMemFreeAsync(from_pool, on));
  EXPECT(cuMemcpyDtoHAsync(host(out), from_pool, 64, on), 1);
  EXPECT(cuMemFreeAsync(from_pool, on), 1);
  EXPECT(pooled(64, on) == from_pool, true);
}

RISKY_CHECK(mismatched_frees, kProcess) {
  CUstream on = stream();
  OK(cuMemFree(0));
  OK(cuMemFreeHost(nullptr));
  OK(cuMemFreeAsync(0, on));
  EXPECT(cuMemFree(pinned(64)), 1);
  EXPECT(cuMemFree(pageable(64)), 1);
  EXPECT(cuMemFree(pooled(64, on)), 0);
  EXPECT(cuMemFreeHost(host(plain(64))), 1);
  EXPECT(cuMemFreeHost(host(managed(64))), 1);
  EXPECT(cuMemFreeHost(host(pageable(64))), 1);
  EXPECT(cuMemFreeHost(host(pinned(64)) + 8), 1);
  EXPECT(cuMemFreeAsync(plain(64), on), 0);
  EXPECT(cuMemFreeAsync(managed(64), on), 801);
  EXPECT(cuMemFreeAsync(pinned(64), on), 1);
  EXPECT(cuMemUnmap(plain(kG), kG), 1);
  const Address mapping = blocks("#");
  EXPECT(cuMemFree(mapping), 1);
  size_t size = 0;
  EXPECT(cuMemGetAddressRange(nullptr, &size, mapping), 0);
  EXPECT(cuMemFreeAsync(blocks("#"), on), 1);
}

CHECK(mapping_calls) {
  constexpr CUmemAccess_flags kAll = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  const CUmemAllocationProp properties = device_memory();
  size_t granule = 0;
  OK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  EXPECT(granule, kG);
  Address odd = 0;
  CUmemGenericAllocationHandle handle = 0;
  EXPECT(cuMemAddressReserve(&odd, kPage, 0, 0, 0), 1);
  EXPECT(cuMemCreate(&handle, kPage, &properties, 0), 1);
  EXPECT(cuMemCreate(&handle, size_t{1} << 40, &properties, 0), 2);

  const Address base = blocks("##....");
  const CUmemGenericAllocationHandle two = physical(2 * kG);
  EXPECT(cuMemMap(base, kG, 0, physical(kG), 0), 1);
  EXPECT(cuMemMap(base + 3 * kG, kG, kG, two, 0), 801);
  EXPECT(cuMemMap(base + 3 * kG, kG, 0, two, 0), 801);
  EXPECT(cuMemMap(base + 3 * kG, 3 * kG, 0, two, 0), 801);

  EXPECT(cuMemMap(base + 3 * kG + kPage, 2 * kG, 0, two, 0), 1);
  OK(cuMemMap(base + 3 * kG, 2 * kG, 0, two, 0));
  OK(grant(base, 2 * kG, kAll));
  EXPECT(grant(base, 3 * kG, kAll), 1);
  EXPECT(grant(base + 2 * kG, kG, kAll), 1);
  EXPECT(grant(base + 2 * kG, 3 * kG, kAll), 1);
  EXPECT(cuMemsetD8(base + 3 * kG, 0, 1), 1);
  about("a hole in the middle");
  EXPECT(grant(base, 5 * kG, kAll), 0);
  EXPECT(cuMemcpyHtoD(base + 3 * kG, host(pageable(1)), 1), 1);
  about("");
  EXPECT(grant(base + 3 * kG, kG, kAll), 1);
  EXPECT(cuMemAddressFree(base, 6 * kG), 1);
  EXPECT(cuMemUnmap(base + 3 * kG, kG), 1);
  EXPECT(cuMemUnmap(base + 4 * kG, kG), 1);
  OK(cuMemUnmap(base, 6 * kG));
  about("twice");
  EXPECT(cuMemUnmap(base, kG), 0);
  EXPECT(cuMemAddressFree(base, kG), 1);
  OK(cuMemAddressFree(base, 6 * kG));
  EXPECT(cuMemAddressFree(base, 6 * kG), 1);
}

RISKY_CHECK(mapping_past_a_reservation, kProcess) {
  const Address room = reserve(4 * kG);
  OK(cuMemAddressFree(room, 4 * kG));
  const Address base = reserve(2 * kG, room);
  OK(cuMemMap(base + kG, 2 * kG, 0, physical(2 * kG), 0));
  OK(grant(base + kG, 2 * kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  EXPECT(cuMemsetD8(base + kG, 1, 2 * kG), 0);
  OK(cuCtxSynchronize());
  OK(cuMemUnmap(base + kG, 2 * kG));
}

CHECK(handles) {
  CUmemAllocationProp properties = device_memory();
  constexpr CUmemAllocationHandleType kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.requestedHandleTypes = kFile;
  CUmemGenericAllocationHandle handle = 0;
  CUmemGenericAllocationHandle other = 0;
  const Address base = reserve(2 * kG);
  OK(cuMemCreate(&handle, kG, &properties, 0));
  OK(cuMemMap(base, kG, 0, handle, 0));
  OK(cuMemRetainAllocationHandle(&other, host(base + 8)));
  EXPECT(other == handle, true);
  OK(cuMemRelease(other));
  EXPECT(cuMemRetainAllocationHandle(&other, host(base + kG)), 1);
  int file = -1;
  EXPECT(cuMemExportToShareableHandle(&file, physical(kG), kFile, 0), 1);
  OK(cuMemExportToShareableHandle(&file, handle, kFile, 0));
  OK(cuMemImportFromShareableHandle(&other, host(file), kFile));
  EXPECT(other == handle, false);
  close(file);
  OK(cuMemMap(base + kG, kG, 0, other, 0));
  OK(cuMemRelease(handle));
  OK(grant(base, 2 * kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  OK(cuMemsetD8(base, 7, 1));
  EXPECT(byte_at(base + kG), 7);
}

RISKY_CHECK(releasing_twice, kProcess) {
  const CUmemGenericAllocationHandle unmapped = physical(kG);
  const CUmemGenericAllocationHandle mapped = physical(kG);
  OK(cuMemMap(reserve(kG), kG, 0, mapped, 0));
  OK(cuMemRelease(mapped));
  EXPECT(cuMemRelease(mapped), 1);
  EXPECT(cuMemRelease(0), 1);
  OK(cuMemRelease(unmapped));
  EXPECT(cuMemRelease(unmapped), 1);
}

RISKY_CHECK(after_a_reset, kProcess) {
  CUcontext before = context();
  const Address out = pageable(64);
  const Address mapping = blocks("#");
  const Address from_pool = pooled(64, nullptr);
  const Address block = plain(64);
  const Address buffer = registered(kPage, kPage);
  OK(cuDevicePrimaryCtxReset(0));
  EXPECT(context() == before, true);
  Address fresh = 0;
  EXPECT(cuMemAlloc(&fresh, 4 * kG), 709);
  CUcontext after = nullptr;
  OK(cuDevicePrimaryCtxRetain(&after, 0));
  EXPECT(after == before, true);
  OK(cuCtxSetCurrent(after));
  EXPECT(cuMemcpyDtoH(host(out), block, 64), 1);
  EXPECT(cuMemFree(block), 1);
  EXPECT(cuMemHostUnregister(host(buffer)), 713);
  OK(cuMemcpyDtoH(host(out), from_pool, 64));
  EXPECT(byte_at(mapping), 1);

  about("the reset kept the first retain");
  const Address kept = plain(64, 3);
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(cuMemcpyDtoH(host(out), kept, 64), 0);
  OK(cuDevicePrimaryCtxRelease(0));
  unsigned flags = 0;
  int active = 1;
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT(active, 0);
  EXPECT(cuMemcpyDtoH(host(out), kept, 64), 709);
  EXPECT(cuDevicePrimaryCtxRelease(0), 201);
}

RISKY_CHECK(after_a_context_ends, kProcess) {
  CUcontext primary = context();
  const Address out = pageable(64);
  const Address kept = plain(64, 3);
  OK(cuDevicePrimaryCtxRetain(&primary, 0));
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(byte_at(kept), 3);
  CUcontext created = new_context();
  EXPECT(byte_at(kept), 3);
  size_t size = 0;
  EXPECT(cuMemGetAddressRange(nullptr, &size, kept), 0);
  const Address block = plain(64);
  const Address locked = pinned(64);
  const Address mapping = blocks("#");
  OK(cuCtxDestroy(created));
  EXPECT(context() == primary, true);
  EXPECT(cuMemcpyDtoH(host(out), block, 64), 1);
  EXPECT(cuMemFreeHost(host(locked)), 1);
  EXPECT(byte_at(mapping), 1);
}

RISKY_CHECK(attaching_and_detaching, kProcess) {
  CUcontext primary = context();
  CUcontext attached = nullptr;
  const Address out = pageable(64);
  CUcontext created = new_context();
  const Address block = plain(64, 3);
  OK(attach(&attached));
  EXPECT(attached == created, true);
  OK(detach(created));
  EXPECT(context() == created, true);
  EXPECT(byte_at(block), 3);
  OK(detach(created));
  EXPECT(context() == primary, true);
  EXPECT(cuMemcpyDtoH(host(out), block, 64), 1);
  about("not current");
  created = new_context();
  OK(cuCtxSetCurrent(primary));
  EXPECT(detach(created), 201);
  about("primary");
  const Address kept = plain(64, 4);
  OK(attach(&attached));
  OK(detach(primary));
  EXPECT(byte_at(kept), 4);
  OK(detach(primary));
  EXPECT(byte_at(kept), 4);
}

RISKY_CHECK(green_contexts, kProcess) {
  CUevent outer = event();
  CUstream outside = stream();
  CUmodule loaded = module();
  unsigned long long primary_id = 0;
  unsigned long long id = 0;
  OK(cuCtxGetId(nullptr, &primary_id));
  const Green green;
  EXPECT(green.converted == green.primary, false);
  EXPECT(green.name(context()), "green");
  OK(cuCtxGetId(nullptr, &id));
  EXPECT(id == primary_id, false);
  CUcontext owner = nullptr;
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, plain(64)));
  EXPECT(green.name(owner), "primary");

  CUstream on = nullptr;
  CUgreenCtx handle = nullptr;
  const auto create = reinterpret_cast<CUresult (*)(CUstream*, CUgreenCtx, unsigned, int)>(
      entry_point("cuGreenCtxStreamCreate", 12050));
  const auto both =
      reinterpret_cast<CUresult (*)(CUstream, CUcontext*, CUgreenCtx*)>(entry_point("cuStreamGetCtx", 12050));
  EXPECT(create(&on, green.handle, 0, 0), 1);
  need(create(&on, green.handle, CU_STREAM_NON_BLOCKING, 0));
  OK(reinterpret_cast<CUresult (*)(CUstream, CUcontext*)>(entry_point("cuStreamGetCtx", 9020))(on, &owner));
  EXPECT(green.name(owner), "green");
  OK(both(on, &owner, &handle));
  EXPECT(green.name(owner), "primary");
  EXPECT(handle == green.handle, true);
  OK(cuStreamGetGreenCtx(outside, &handle));
  EXPECT(handle == nullptr, true);
  EXPECT(cuStreamQuery(CU_STREAM_PER_THREAD), 400);

  about("code and events cross over");
  OK(launch(loaded, "nothing", on));
  OK(cuEventRecord(outer, on));
  OK(cuEventRecord(event(), outside));
  OK(cuCtxSynchronize());

  about("its work, as an event");
  const Gate gate(on);
  OK(cuGreenCtxRecordEvent(green.handle, outer));
  EXPECT(cuEventQuery(outer), 600);
  OK(cuGreenCtxWaitEvent(green.handle, outer));
  gate.open();
  OK(cuCtxSetCurrent(green.primary));
  OK(cuCtxSynchronize());
  OK(cuEventQuery(outer));
}

RISKY_CHECK(waits_of_a_green_context, kProcess) {
  CUstream outside = stream();
  const Green green;
  CUstream inside = stream();
  WAITS(inside, cuCtxSynchronize(), true);
  WAITS(outside, cuCtxSynchronize(), false);
}

RISKY_CHECK(memory_after_a_green_context, kProcess) {
  const Green green;
  const Address block = plain(64, 3);
  const Address locked = pinned(64);
  const Address buffer = registered(kPage, kPage);
  CUmodule loaded = module();
  green.destroy();
  EXPECT(byte_at(block), 3);
  OK(cuMemFree(block));
  OK(cuMemFreeHost(host(locked)));
  OK(cuMemHostUnregister(host(buffer)));
  OK(launch(loaded, "nothing", nullptr));
}

RISKY_CHECK(streams_after_a_green_context, kProcess) {
  const Green green;
  CUstream on = stream();
  green.destroy();
  EXPECT(cuStreamQuery(on), 709);
  EXPECT(cuStreamDestroy(on), 709);
}

RISKY_CHECK(events_after_a_green_context, kProcess) {
  const Green green;
  CUevent done = event();
  OK(cuEventRecord(done, nullptr));
  OK(cuEventSynchronize(done));
  green.destroy();
  OK(cuEventQuery(done));
  OK(cuStreamWaitEvent(nullptr, done, 0));
  OK(cuEventRecord(done, nullptr));
  OK(cuEventDestroy(done));
}

RISKY_CHECK(green_context_retains_the_primary, kProcess) {
  const Address kept = plain(64, 3);
  const Green green;
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(byte_at(kept), 3);
  green.destroy();
  unsigned flags = 0;
  int active = 1;
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT(active, 0);
}

}  // namespace memguard::conformance
