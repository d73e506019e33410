// Copies and fills on one device, for every runtime.
#include <dlfcn.h>
#include <sys/mman.h>

#include <utility>

#include "tests/frontends/hip/support.h"

using namespace memguard::test;

CASE_AND_TWIN(linear_past_an_allocation) {
  conclude(copy(on_device(device_memory(1000)), on_host(pageable_memory(kBlock)), faulty ? 1001 : 1000));
}

CASE_AND_TWIN(rows_past_an_allocation) {
  const Side grid = on_device(device_memory(950), 100);
  conclude(copy_2d(grid, on_host(pageable_memory(kBlock), 100), {50, faulty ? 11U : 10U}));
}

// The runtime counts only the bytes that a fill sets, not the padding between its rows.
CASE_AND_TWIN(fill_rows_past_an_allocation) {
  const Side grid = on_device(device_memory(4096), 1024);
  device_memory(4096);
  model().fill(grid, {16, 4}, 7);
  conclude(hipMemset2D(pointer(grid.base), grid.pitch, 7, 16, faulty ? 6 : 4));
}

CASE_AND_TWIN(width_above_pitch) {
  const Side grid = on_device(device_memory(kBlock), faulty ? 10 : 50);
  conclude(copy_2d(grid, on_host(pageable_memory(kBlock), 100), {50, 4}));
}

// The driver-style calls read a pitch of 0 as "the width", and let a row run past its pitch.
CASE(pitch_left_at_zero) {
  const Side to = on_device(device_memory(kBlock), 10);
  const Side from = on_host(pageable_memory(kBlock), 16).offset(12, 0);
  model().copy(to, from, {10, 3});
  const Copy2D call = describe_2d(on_device(to.base), from, {10, 3});
  conclude(hipMemcpyParam2D(&call));
}

CASE(slice_height_left_at_zero) {
  const Side to = on_device(device_memory(96), 16, 3);
  const Side from = on_host(pageable_memory(kBlock), 16, 3);
  model().copy(to, from, {10, 3, 2});
  conclude(driver_copy_3d(on_device(to.base, 16), on_host(from.base, 16), {10, 3, 2}));
}

CASE_AND_TWIN(driver_form_past_an_allocation) {
  const Side to = on_device(device_memory(1024), 64, 4).offset(8, 1, faulty ? 3 : 2);
  const Side from = on_host(pageable_memory(kBlock), 32, 3);
  model().copy(to, from, {32, 3, 2});
  conclude(driver_copy_3d(to, from, {32, 3, 2}));
}

CASE_AND_TWIN(null_pointer) {
  conclude(hipMemcpy(nullptr, pointer(pageable_memory(kBlock)), faulty ? 8 : 0, kHostToDevice));
}

CASE_AND_TWIN(copy_into_freed_memory) {
  const Side source = on_device(device_memory(kBlock));
  const Address target = untouched_device_memory(kBlock);
  if (faulty) OK(hipFree(pointer(target)));
  conclude(copy(on_device(target), source, 64));
}

CASE(inferred_copy_into_freed_memory) {
  const Address target = untouched_device_memory(kBlock);
  OK(hipFree(pointer(target)));
  conclude(copy(on_device(target).labelled(Label::kUnified), on_host(pageable_memory(kBlock)), 64));
}

// The runtime frees a whole allocation for any pointer into it.
CASE(copy_after_an_interior_free) {
  const Side source = on_device(device_memory(kBlock));
  const Address target = untouched_device_memory(kBlock);
  OK(hipFree(pointer(target + 8)));
  conclude(copy(on_device(target), source, 64));
}

CASE(address_used_again) {
  OK(hipFree(pointer(untouched_device_memory(100))));
  conclude(copy(on_device(device_memory(kBlock)), on_host(pageable_memory(kBlock)), kBlock));
}

// That address may be one that a freed allocation had, and memguard sees no call that hands it out.
CASE(registered_memory_at_its_device_address) {
  const Address host = pageable_memory(kBlock);
  const Address source = device_memory(kBlock);
  OK(hipFree(pointer(untouched_device_memory(kBlock))));
  OK(hipHostRegister(pointer(host), kBlock, 0));
  void* alias = nullptr;
  OK(hipHostGetDevicePointer(&alias, pointer(host), 0));
  model().copy(on_host(host), on_device(source), {kBlock});
  conclude(hipMemcpy(alias, pointer(source), kBlock, kDeviceToDevice));
}

CASE(every_allocator) {
  constexpr size_t kSize = 1024;
  const StreamHandle stream = new_stream();
  void* made[10] = {};
  size_t pitch = 0;
  PitchedPointer box{};
  OK(hipExtMallocWithFlags(&made[0], kSize, 0));
  OK(hipMallocManaged(&made[1], kSize, 1));
  OK(hipMallocPitch(&made[2], &pitch, 256, 4));
  OK(hipMemAllocPitch(&made[3], &pitch, 256, 4, 4));
  OK(hipMalloc3D(&box, {256, 2, 2}));
  made[4] = box.pointer;
  OK(hipMallocAsync(&made[5], kSize, stream));
  OK(hipHostMalloc(&made[6], kSize, 0));
  OK(hipHostAlloc(&made[7], kSize, 0));
  OK(hipMallocHost(&made[8], kSize));
  OK(hipMemAllocHost(&made[9], kSize));
  OK(hipStreamSynchronize(stream));

  const Side start = on_device(device_memory(kSize)).labelled(Label::kUnified);
  void* previous = pointer(start.base);
  for (void* next : made) OK(hipMemcpy(next, std::exchange(previous, next), kSize, kInferred));
  const Side end = on_host(pageable_memory(kBlock));
  model().copy(end, start, {kSize});
  OK(hipMemcpy(pointer(end.base), previous, kSize, kInferred));

  for (const int index : {0, 1, 2, 3, 4, 8}) OK(hipFree(made[index]));
  OK(hipFreeAsync(made[5], stream));
  OK(hipHostFree(made[6]));
  OK(hipFreeHost(made[7]));
  conclude(hipHostFree(made[9]));
}

CASE_AND_TWIN(free_twice) {
  const Address memory = untouched_device_memory(kBlock);
  if (faulty) OK(hipFree(pointer(memory)));
  conclude(hipFree(pointer(memory)));
}

CASE_AND_TWIN(unregister_twice) {
  const Address memory = pageable_memory(kBlock);
  OK(hipHostRegister(pointer(memory), kBlock, 0));
  if (faulty) OK(hipHostUnregister(pointer(memory)));
  conclude(hipHostUnregister(pointer(memory)));
}

// A reset ends the device's allocations, but not pinned memory or the other device's.
CASE_AND_TWIN(copy_after_a_reset) {
  end_process_after_case();
  const Address lost = untouched_device_memory(kBlock);
  const Address kept = device_memory(kBlock, 1);
  const Address pinned = pinned_memory(kBlock);
  OK(hipDeviceReset());
  conclude(copy(on_host(pinned), on_device(faulty ? lost : kept), 64));
}

CASE_AND_TWIN(upload_from_replaced_pages) {
  const Address frame = pageable_memory(kBlock);
  OK(hipHostRegister(pointer(frame), kBlock, 0));
  if (!faulty) OK(hipHostUnregister(pointer(frame)));
  CHECK(mmap(pointer(frame), kBlock, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) != MAP_FAILED);
  model().forget(frame, 1);
  model().watch(Label::kHost, frame, kBlock);
  conclude(copy(on_device(device_memory(kBlock) + 8), on_host(frame + 1), kBlock - 16));
}

CASE(download_labelled_upload) {
  conclude(copy(on_device(zeroed_memory(kBlock)), on_host(device_memory(kBlock)), 64));
}

CASE(upload_labelled_download) {
  conclude(copy(on_host(device_memory(kBlock)), on_device(pageable_memory(kBlock)), 64));
}

CASE(pinned_rows_labelled_download) {
  conclude(copy_2d(on_host(device_memory(kBlock), 64), on_device(pinned_memory(kBlock), 64), {32, 4}));
}

CASE(rows_downloaded_as_an_upload) {
  conclude(copy_2d(on_device(zeroed_memory(kBlock), 32), on_host(device_memory(kBlock), 64), {32, 4}));
}

CASE(rows_with_swapped_pointers) {
  conclude(copy_2d(on_device(pageable_memory(kBlock), 32), on_host(device_memory(kBlock), 64), {32, 4}));
}

namespace {

// A launch may have written the allocation, after which an upload is no longer known to be harmless.
void mislabelled_upload(bool after_launch) {
  const StreamHandle stream = new_stream();
  const Address other = untouched_device_memory(kBlock);
  const Captured fill = capture(stream, [&] { return hipMemsetAsync(pointer(other), 0, 64, stream); });
  const Address target = untouched_device_memory(kBlock);
  if (after_launch) OK(hipGraphLaunch(fill.graph, stream));
  model().watch_as_is(Label::kDevice, target, kBlock);
  conclude(copy_2d(on_host(target, 64), on_device(pageable_memory(kBlock), 64), {32, 4}));
}

}  // namespace

CASE(mislabelled_upload_before_a_launch) { mislabelled_upload(false); }
CASE(mislabelled_upload_after_a_launch) { mislabelled_upload(true); }

CASE(host_rows_labelled_device) {
  conclude(copy_2d(on_device(device_memory(kBlock), 64), on_device(pageable_memory(kBlock), 64), {32, 4}));
}

namespace {

Address registered_in_part(size_t offset) {
  const Address memory = pageable_memory(kBlock);
  OK(hipHostRegister(pointer(memory + offset), 4 * kKiB, 0));
  return memory;
}

}  // namespace

CASE_AND_TWIN(upload_across_registrations) {
  const Address start = registered_in_two(kMiB) + (faulty ? 960 : 896) * kKiB;
  conclude(copy(on_device(device_memory(128 * kKiB)), on_host(start), 128 * kKiB));
}

CASE(rows_across_registrations) {
  conclude(copy_2d(on_host(registered_in_two(kBlock) + 9, 1000), on_device(device_memory(2 * kBlock), 900),
                   {900, 30}));
}

CASE_AND_TWIN(upload_leaves_its_registration) {
  conclude(
      copy(on_device(device_memory(kBlock)), on_host(registered_in_part(faulty ? 0 : 4 * kKiB)), kBlock));
}

CASE(download_leaves_its_registration) {
  conclude(copy(on_host(registered_in_part(0)), on_device(device_memory(kBlock)), kBlock));
}

CASE_AND_TWIN(overlap_upwards) {
  const Address memory = device_memory(8 * kBlock);
  conclude(copy(on_device(memory + (faulty ? 256 : 4 * kBlock)), on_device(memory), 4 * kBlock));
}

CASE_AND_TWIN(overlapping_rows) {
  const Side grid = on_device(device_memory(kBlock), 128);
  conclude(copy_2d(faulty ? grid.offset(4, 1) : grid.offset(64, 0), grid, {64, 50}));
}

CASE(overlap_under_capture) {
  const Address memory = device_memory(8 * kBlock);
  const StreamHandle stream = new_stream();
  const Captured captured = capture(stream, [&] {
    return hipMemcpyAsync(pointer(memory + 256), pointer(memory), 4 * kBlock, kDeviceToDevice, stream);
  });
  for (int launch = 0; launch < 2; ++launch) {
    model().copy(on_device(memory + 256), on_device(memory), {4 * kBlock});
    OK(hipGraphLaunch(captured.graph, stream));
    OK(hipStreamSynchronize(stream));
  }
  note_outcome(captured.status);
}

// The twin points the node at other memory before it frees the first.
CASE_AND_TWIN(graph_launched_after_a_free) {
  const Address source = pinned_memory(kBlock);
  const Address other = device_memory(kBlock);
  const Address target = untouched_device_memory(kBlock);
  const StreamHandle stream = new_stream();
  const Captured upload = capture(
      stream, [&] { return hipMemcpyAsync(pointer(target), pointer(source), 64, kHostToDevice, stream); });
  if (!faulty) {
    void* node = nullptr;
    size_t count = 1;
    OK(hipGraphGetNodes(upload.recipe, &node, &count));
    OK(hipGraphExecMemcpyNodeSetParams1D(upload.graph, node, pointer(other), pointer(source), 64,
                                         kHostToDevice));
    model().copy(on_device(other), on_host(source), {64});
  }
  OK(hipFree(pointer(target)));
  conclude(hipGraphLaunch(upload.graph, stream));
}

CASE_AND_TWIN(linear_copy_of_padded_rows) {
  void* grid = nullptr;
  size_t pitch = 0;
  OK(hipMallocPitch(&grid, &pitch, 528, 66));
  model().watch(Label::kDevice, address_of(grid), pitch * 66);
  const Address dense = pageable_memory(4 * kBlock);
  if (!faulty) return conclude(copy_2d(on_host(dense, 528), on_device(address_of(grid), pitch), {528, 66}));
  model().copy(on_host(dense, 528), on_device(address_of(grid), pitch), {528, 66});
  conclude(hipMemcpy(pointer(dense), grid, 528 * 66, kDeviceToHost));
}

// ROCm 5 and 6 forget an error at the next call that succeeds; ROCm 7 keeps it until it is read.
// The runtime rejects it, and memguard's questions then overwrite the error.
CASE(bad_pitch_in_the_extended_last_error) {
  const Side rows = on_device(device_memory(kBlock), 10);
  note("result", copy_2d(rows, on_host(pinned_memory(kBlock), 50), {50, 2}));
  note("last", hipExtGetLastError());
}

// A library below HIP has made it. Learning of it must not cost the bounds of other memory.
CASE(memory_that_only_hsa_knows) {
  constexpr uint64_t kFinePoolOfCpu = 0x1'0000'0001;
  const auto allocate = reinterpret_cast<int (*)(uint64_t, size_t, uint32_t, void**)>(
      dlsym(RTLD_DEFAULT, "hsa_amd_memory_pool_allocate"));
  const Address small = device_memory(1000);
  const Address host = pinned_memory(kBlock);
  void* unseen = nullptr;
  OK(allocate(kFinePoolOfCpu, kBlock, 0, &unseen));
  void* base = nullptr;
  size_t size = 0;
  OK(hipMemGetAddressRange(&base, &size, unseen));
  CHECK_EQ(address_of(base), 0x100);
  OK(hipMemcpy(unseen, pointer(host), kBlock, kHostToDevice));
  conclude(copy(on_device(small), on_host(host), 1001));
}

// The handle means the thread's own stream here, so a repair on the legacy one would escape the capture.
CASE(overlap_on_the_legacy_handle_of_a_per_thread_call) {
  const auto legacy = reinterpret_cast<StreamHandle>(kLegacyStream);
  const Address memory = device_memory(8 * kBlock);
  const Captured captured = [&] {
    OK(hipStreamBeginCapture_spt(legacy, 0));
    Captured made{
        hipMemcpyAsync_spt(pointer(memory + 256), pointer(memory), 4 * kBlock, kDeviceToDevice, legacy)};
    OK(hipStreamEndCapture_spt(legacy, &made.recipe));
    OK(hipGraphInstantiate(&made.graph, made.recipe, nullptr, nullptr, 0));
    return made;
  }();
  note("before_launch", model().look());
  model().copy(on_device(memory + 256), on_device(memory), {4 * kBlock});
  OK(hipGraphLaunch(captured.graph, new_stream()));
  note_outcome(captured.status);
}

// Notes whether the runtime still has the scratch memory of a graph, before and after its executable is gone.
CASE(overlap_in_a_graph_that_ends) {
  constexpr size_t kSize = 4 * kMiB;
  const Address memory = device_memory(kSize + 256);
  const StreamHandle stream = new_stream();
  const auto available = [] {
    size_t bytes = 0;
    size_t total = 0;
    OK(hipFree(pointer(untouched_device_memory(64))));
    OK(hipMemGetInfo(&bytes, &total));
    return bytes;
  };
  const Captured captured = capture(stream, [&] {
    return hipMemcpyAsync(pointer(memory + 256), pointer(memory), kSize, kDeviceToDevice, stream);
  });
  const size_t with_graph = available();
  OK(hipGraphDestroy(captured.recipe));
  note("given_back_early", available() >= with_graph + kSize);
  model().copy(on_device(memory + 256), on_device(memory), {kSize});
  OK(hipGraphLaunch(captured.graph, stream));
  OK(hipStreamSynchronize(stream));
  OK(hipGraphExecDestroy(captured.graph));
  note("given_back", available() >= with_graph + kSize);
  note_outcome(captured.status);
}

CASE(refusal_then_a_good_call) {
  const Side source = on_device(device_memory(kBlock));
  CHECK_EQ(hipMemcpy(pointer(device_memory(8)), pointer(source.base), 9, kDeviceToDevice), kInvalidValue);
  OK(hipDeviceSynchronize());
  CHECK_EQ(hipGetLastError(), runtime_version().at_least(7) ? kInvalidValue : kSuccess);
  note("later", "as usual");
  note("result", kInvalidValue);
}

CASE(unread_error_then_a_repair) {
  const Side to = on_device(device_memory(kBlock));
  const Side from = on_host(registered_in_part(0));
  CHECK_EQ(hipSetDevice(99), kInvalidDevice);
  const Error status = copy(to, from, kBlock);
  if (runtime_version().at_least(6) && status == kSuccess) OK(hipExtGetLastError());
  note("peeked", hipPeekAtLastError());
  note("last", hipGetLastError());
  CHECK_EQ(hipGetLastError(), kSuccess);
  note("result", status);
  note("bytes", model().look());
}
