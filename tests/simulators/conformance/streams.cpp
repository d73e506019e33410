// Stream order, host functions and kernels.
#include <unistd.h>

#include <atomic>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

constexpr size_t kMiB = size_t{1} << 20;

CUresult poll(CUstream on) {
  CUresult result = CUDA_ERROR_NOT_READY;
  while (result == CUDA_ERROR_NOT_READY) result = cuStreamQuery(on);
  return result;
}

CUresult set_sync_memops(Address address) {
  const unsigned on = 1;
  return cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

}  // namespace

CHECK(waits_of_frees) {
  CUstream apart = stream();
  CUstream other = stream();
  const Address device = plain(64);
  const Address locked = pinned(64);
  const Address buffer = registered(kPage, kPage);
  const Address from_pool[] = {pooled(64, other), pooled(64, apart)};
  OK(cuCtxSynchronize());
  WAITS(apart, cuMemFree(device), true);
  WAITS(apart, cuMemFreeHost(host(locked)), true);
  WAITS(apart, cuMemHostUnregister(host(buffer)), true);
  WAITS(apart, cuMemFree(from_pool[0]), false);
  WAITS(apart, cuMemFreeAsync(from_pool[1], apart), false);
}

CHECK(waits_of_allocations_and_mappings) {
  const Address base = reserve(kG);
  const Address buffer = pageable(kPage);
  const CUmemGenericAllocationHandle handle = physical(kG);
  Address device = 0;
  void* locked = nullptr;
  WAITS(nullptr, cuMemAlloc(&device, 4 * kG), false);
  WAITS(nullptr, cuMemAllocHost(&locked, 64), false);
  WAITS(nullptr, cuMemHostRegister(host(buffer), kPage, 0), false);
  WAITS(nullptr, cuMemMap(base, kG, 0, handle, 0), false);
  WAITS(nullptr, grant(base, kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE), false);
  WAITS(nullptr, cuMemUnmap(base, kG), false);
  WAITS(nullptr, cuMemRelease(handle), false);
}

CHECK(waits_of_blocking_calls) {
  const Address device = plain(kMiB);
  const Address locked = pinned(128);
  const Address loose = pageable(kMiB);
  const std::pair<const char*, CUstream> streams[] = {{"legacy", CU_STREAM_LEGACY},
                                                      {"per-thread", CU_STREAM_PER_THREAD},
                                                      {"blocking", stream(CU_STREAM_DEFAULT)},
                                                      {"non-blocking", stream()}};
  for (const auto& named : streams) {
    about(named.first);
    CUstream held = named.second;
    const bool blocks = held != streams[3].second;
    WAITS(held, cuMemcpyHtoD(device, host(locked), 64), blocks);
    WAITS(held, cuMemcpyHtoD(device, host(loose), 64), blocks);
    WAITS(held, cuMemcpyHtoD(device, host(loose), kMiB), blocks);
    WAITS(held, cuMemcpyDtoH(host(locked), device, 64), blocks);
    WAITS(held, cuMemcpyDtoH(host(loose), device, 64), blocks);
    WAITS(held, cuMemcpy(loose, locked, 64), blocks);
    WAITS(held, cuMemsetD8(locked, 1, 64), blocks);
    WAITS(held, cuStreamSynchronize(CU_STREAM_LEGACY), blocks);
    WAITS(held, cuMemsetD8(device, 1, 64), false);
    WAITS(held, cuMemcpyDtoD(device, device + 64, 64), false);
  }
}

CHECK(waits_of_asynchronous_calls) {
  CUstream on = stream();
  CUstream other = stream();
  const Address device = plain(16 * kMiB);
  const Address locked = pinned(128);
  const Address loose = pageable(16 * kMiB);
  WAITS(on, cuMemcpyDtoHAsync(host(loose), device, 64, on), true);
  WAITS(other, cuMemcpyDtoHAsync(host(loose), device, 64, on), false);
  WAITS(on, cuMemcpyAsync(loose, locked, 64, on), true);
  WAITS(on, cuMemcpyAsync(locked + 64, locked, 64, on), true);
  WAITS(on, cuMemcpyHtoDAsync(device, host(loose), 16 * kMiB, on), true);
  WAITS(on, cuMemcpyHtoDAsync(device, host(loose), kMiB, on), false);
  WAITS(on, cuMemcpyDtoHAsync(host(locked), device, 64, on), false);
  WAITS(on, cuMemsetD8Async(locked, 1, 64, on), false);
}

CHECK(memory_that_synchronizes) {
  CUstream on = stream();
  const Address marked = plain(kG);
  const Address other = plain(kG);
  OK(set_sync_memops(marked + 8));
  unsigned is_set = 0;
  OK(cuPointerGetAttribute(&is_set, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, marked));
  EXPECT(is_set, 1);
  WAITS(nullptr, cuMemsetD8(marked, 1, 64), true);
  WAITS(nullptr, cuMemcpyDtoD(marked, other, 64), true);
  WAITS(nullptr, cuMemcpyDtoD(other, marked, 64), true);
  WAITS(nullptr, cuMemsetD8(other, 1, 64), false);
  WAITS(on, cuMemsetD8(marked, 1, 64), false);
  WAITS(on, cuMemcpyDtoDAsync(marked, other, 64, on), false);
  EXPECT(set_sync_memops(blocks("#")), 801);
  EXPECT(set_sync_memops(pooled(64, on)), 0);
  EXPECT(set_sync_memops(pinned(64)), 0);
  EXPECT(set_sync_memops(pageable(64)), 1);
}

RISKY_CHECK(context_that_synchronizes, kProcess) {
  const Address base = blocks("#");
  OK(cuCtxSetFlags(CU_CTX_SYNC_MEMOPS));
  WAITS(nullptr, cuMemsetD8(base, 1, 64), true);
  about("from its creation");
  new_context(CU_CTX_SYNC_MEMOPS);
  const Address device = plain(128);
  unsigned flags = 0;
  OK(cuCtxGetFlags(&flags));
  EXPECT(flags & CU_CTX_SYNC_MEMOPS, CU_CTX_SYNC_MEMOPS);
  OK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device));
  EXPECT(flags & 1, 0);
  WAITS(nullptr, cuMemcpyDtoD(device, device + 64, 64), true);
  WAITS(nullptr, cuMemsetD8Async(device, 1, 64, nullptr), false);
}

CHECK(queries_never_wait) {
  static std::atomic<bool> released;
  const auto sleep = [](void*) {
    while (!released) usleep(1000);
  };
  CUstream on = stream(CU_STREAM_DEFAULT);
  CUstream apart = stream();
  CUevent done = event();
  const Address device = plain(64);
  for (const bool by_value : {false, true}) {
    about(by_value ? "behind a value wait" : "behind a host function");
    released = by_value;
    OK(cuLaunchHostFunc(on, sleep, nullptr));
    const Gate gate(on);
    if (!by_value) gate.open();
    OK(cuMemsetD8Async(device, 1, 64, on));
    OK(cuEventRecord(done, on));
    int not_ready = 0;
    for (int i = 0; i < 20; ++i) {
      not_ready += (cuStreamQuery(on) == 600) + (cuEventQuery(done) == 600);
      usleep(1000);
    }
    EXPECT(not_ready, 40);
    EXPECT(cuStreamQuery(CU_STREAM_LEGACY), 600);
    OK(poll(apart));
    released = true;
    gate.open();
    OK(poll(on));
    OK(cuEventQuery(done));
    OK(cuStreamQuery(CU_STREAM_LEGACY));
  }
}

CHECK(other_streams_overtake_a_held_one) {
  static const Address word = pinned(4);
  CUstream held = stream();
  CUstream other = stream();
  const auto await_word = [](void*) {
    while (*static_cast<volatile uint8_t*>(host(word)) == 0) usleep(1000);
  };
  OK(cuLaunchHostFunc(held, await_word, nullptr));
  OK(cuStreamWriteValue32(other, word, 1, 0));
  OK(cuStreamSynchronize(held));
}

CHECK(stream_flags_and_priorities) {
  CUstream on = nullptr;
  int greatest = 0;
  int priority = 0;
  unsigned flags = 0;
  OK(cuCtxGetStreamPriorityRange(nullptr, &greatest));
  OK(cuStreamCreateWithPriority(&on, CU_STREAM_NON_BLOCKING, -100));
  OK(cuStreamGetPriority(on, &priority));
  EXPECT(priority, greatest);
  OK(cuStreamGetFlags(on, &flags));
  EXPECT(flags, 1);
  for (CUstream blocking : {stream(CU_STREAM_DEFAULT), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    OK(cuStreamGetFlags(blocking, &flags));
    EXPECT(flags, 0);
  }
}

CHECK(callbacks_and_batches_of_words) {
  static const Address words = pinned(16);
  static int seen = 0;
  CUstream on = stream();
  CUevent done = event();
  CUstreamBatchMemOpParams batch[2] = {};
  batch[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, words, {1}, CU_STREAM_WAIT_VALUE_EQ};
  batch[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, words + 8, {7}};
  OK(cuStreamBatchMemOp(on, 2, batch, 0));
  OK(cuStreamAddCallback(
      on, [](CUstream, CUresult, void*) { seen = host(words)[8]; }, nullptr, 0));
  OK(cuEventRecordWithFlags(done, on, CU_EVENT_RECORD_DEFAULT));
  EXPECT(cuEventQuery(done), 600);
  EXPECT(cuEventQuery(done), 600);
  EXPECT(host(words)[8], 0);
  host(words)[0] = 1;
  OK(cuEventSynchronize(done));
  EXPECT(seen, 7);
}

CHECK(events_of_a_whole_context) {
  using ContextCall = CUresult (*)(CUcontext, CUevent);
  const auto record = reinterpret_cast<ContextCall>(entry_point("cuCtxRecordEvent", 12050));
  const auto wait = reinterpret_cast<ContextCall>(entry_point("cuCtxWaitEvent", 12050));
  CUstream first = stream();
  CUstream second = stream();
  CUevent all = event();
  const Address device = plain(4);
  const Address out = pinned(4);
  const Gate gate(first);
  OK(cuMemsetD8Async(device, 5, 4, first));
  OK(record(context(), all));
  OK(wait(context(), all));
  OK(cuMemcpyDtoHAsync(host(out), device, 4, second));
  usleep(10000);
  EXPECT(cuEventQuery(all), 600);
  EXPECT(cuStreamQuery(second), 600);
  gate.open();
  OK(cuStreamSynchronize(second));
  EXPECT(host(out)[0], 5);
}

CHECK(work_outlives_its_stream) {
  const Address device = plain(4);
  for (const unsigned flags : {CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING}) {
    about(flags == 0 ? "blocking" : "non-blocking");
    CUstream on = stream(flags);
    CUevent done = event();
    const Gate gate(on);
    OK(cuMemsetD8Async(device, 5 + flags, 4, on));
    OK(cuEventRecord(done, on));
    OK(cuStreamDestroy(on));
    EXPECT(cuEventQuery(done), 600);
    EXPECT(cuStreamQuery(CU_STREAM_LEGACY), flags == 0 ? 600 : 0);
    gate.open();
    OK(cuCtxSynchronize());
    OK(cuEventQuery(done));
    EXPECT(byte_at(device), 5 + flags);
  }
}

CHECK(pool_memory_under_queued_work) {
  CUstream on = stream();
  CUstream other = stream();
  const Address out = pinned(4);
  const Address block = pooled(3 * kG, on);
  const Gate gate(on);
  OK(cuMemsetD8Async(block, 5, 4, on));
  OK(cuMemcpyDtoHAsync(host(out), block, 4, on));
  OK(cuMemFreeAsync(block, on));
  EXPECT(pooled(3 * kG, on) == block, true);
  OK(cuMemsetD8Async(block, 6, 4, on));
  OK(cuMemFreeAsync(block, on));
  EXPECT(pooled(3 * kG, other) == block, false);
  gate.open();
  OK(cuStreamSynchronize(on));
  EXPECT(host(out)[0], 5);
}

RISKY_CHECK(unmap_under_a_queued_copy, kContext) {
  CUstream on = stream();
  const Address base = blocks("#");
  const Address out = pinned(kG);
  for (const bool mapped_again : {true, false}) {
    const Gate gate(on);
    OK(cuMemcpyDtoHAsync(host(out), base, kG, on));
    OK(cuMemUnmap(base, kG));
    if (mapped_again) map_block(base, 7);
    gate.open();
    EXPECT(cuStreamSynchronize(on), mapped_again ? 0 : 719);
    EXPECT(host(out)[0], 7);
  }
}

CHECK(implicit_order) {
  CUstream blocking = stream(CU_STREAM_DEFAULT);
  CUstream apart = stream();
  const Address device = plain(64);
  const Address in = pinned(64, 3);
  const Address out = pinned(64);
  const Gate gate(blocking);
  OK(cuMemcpyHtoDAsync(device, host(in), 32, blocking));
  OK(cuMemcpyDtoHAsync(host(out), device, 32, nullptr));
  EXPECT(cuStreamQuery(nullptr), 600);
  OK(cuStreamSynchronize(apart));
  EXPECT(host(out)[0], 0);
  gate.open();
  OK(cuStreamSynchronize(nullptr));
  EXPECT(host(out)[0], 3);
}

CHECK(when_sources_are_read) {
  CUstream on = stream();
  const Address device = plain(128);
  const Address loose = pageable(64, 1);
  const Address locked = pinned(64, 1);
  const Gate gate(on);
  OK(cuMemcpyHtoDAsync(device, host(loose), 64, on));
  OK(cuMemcpyHtoDAsync(device + 64, host(locked), 64, on));
  host(loose)[0] = host(locked)[0] = 2;
  gate.open();
  about("a download to pageable memory waits");
  const Address out = pageable(128);
  OK(cuMemcpyDtoHAsync(host(out), device, 128, on));
  EXPECT(host(out)[0] * 10 + host(out)[64], 12);
}

CHECK(events_and_host_functions) {
  CUstream first = stream();
  CUstream second = stream();
  CUevent written = event();
  static const Address word = pinned(4);
  static int seen = 0;
  OK(cuEventQuery(written));
  const Gate gate(first);
  OK(cuStreamWriteValue32(first, word, 7, 0));
  OK(cuEventRecord(written, first));
  OK(cuStreamWaitEvent(second, written, 0));
  OK(cuLaunchHostFunc(
      second, [](void*) { seen = host(word)[0]; }, nullptr));
  EXPECT(cuEventQuery(written), 600);
  gate.open();
  while (cuStreamQuery(second) == CUDA_ERROR_NOT_READY) continue;
  EXPECT(seen, 7);
}

CHECK(kernels) {
  CUmodule loaded = module();
  CUfunction function = nullptr;
  OK(launch(loaded, "nothing", nullptr));
  EXPECT(cuModuleGetFunction(&function, loaded, "missing"), 500);
  EXPECT(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr), 400);
  EXPECT(cuModuleLoadData(&loaded, "this is not a module"), 200);
}

RISKY_CHECK(kernel_that_traps, kContext) {
  OK(launch(module(), "fault", nullptr));
  EXPECT(cuCtxSynchronize(), 719);
  EXPECT(cuStreamQuery(nullptr), 719);
}

}  // namespace memguard::conformance
