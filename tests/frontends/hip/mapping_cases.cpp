// Copies and fills over mapped memory, which ROCm 6 is the first to have.
#include "tests/frontends/hip/support.h"

using namespace memguard::test;

CASE(linear_across_adjacent_mappings) {
  conclude(copy(on_device(mapped_memory("###") + 8), on_host(pageable_memory(3 * kBlock)), 2 * kBlock));
}

CASE_AND_TWIN(rows_across_adjacent_mappings) {
  const Side grid = on_device(mapped_memory("####"), 256);
  conclude(copy_2d(on_host(pageable_memory(4 * kBlock), 128), grid, {100, (faulty ? 4 : 1) * kBlock / 256}));
}

CASE(row_that_straddles_two_mappings) {
  const Side grid = on_device(mapped_memory("##") + 100, 1000);
  conclude(copy_2d(grid, on_host(pinned_memory(2 * kBlock), 1000), {900, 30}));
}

CASE(rows_around_a_hole) {
  conclude(
      copy_2d(on_host(pageable_memory(kBlock), 1), on_device(mapped_memory("#.#.#."), 2 * kBlock), {1, 3}));
}

CASE(holes_on_both_sides) {
  const Side to = on_device(mapped_memory("#..#..#") + 7, 3 * kBlock);
  conclude(copy_2d(to, on_device(mapped_memory("#.#.#") + 1, 2 * kBlock), {999, 3}));
}

CASE(base_pointer_in_a_hole) {
  const Side from = on_device(mapped_memory(".#"), kBlock).offset(0, 1);
  const Side to = on_host(pageable_memory(kBlock), 64);
  model().copy(to, from, {64, 1});
  const Copy2D call = describe_2d(to, from, {64, 1});
  conclude(hipMemcpyParam2D(&call));
}

CASE(slices_around_a_hole) {
  const Side from = on_device(mapped_memory("#.#"), 512, 2 * kBlock / 512).offset(3, 2);
  conclude(copy_3d(on_host(pageable_memory(kBlock), 64, 8), from, {60, 5, 2}));
}

CASE(slices_around_a_hole_in_driver_form) {
  const Side to = on_device(mapped_memory("#.#"), 512, 2 * kBlock / 512).offset(3, 2);
  const Side from = on_host(pageable_memory(kBlock), 64, 8).offset(1, 1, 1);
  model().copy(to, from, {60, 5, 2});
  conclude(driver_copy_3d(to, from, {60, 5, 2}));
}

CASE(a_million_one_byte_rows) {
  constexpr size_t kRows = 1 << 20;
  void* base = nullptr;
  OK(hipMemAddressReserve(&base, 2 * kRows, 0, nullptr, 0));
  for (const Address half : {address_of(base), address_of(base) + kRows}) {
    OK(hipMemMap(pointer(half), kRows, 0, create_handle(kRows, 0), 0));
    grant(half, kRows, 0, AccessRequest::kReadWrite);
  }
  model().watch(Label::kDevice, address_of(base), 2 * kRows);
  conclude(copy_2d(on_host(pinned_memory(kRows), 1), on_device(address_of(base), 2), {1, kRows}));
}

CASE(sparse_rows_on_the_per_thread_stream) {
  const Side from = on_device(mapped_memory("#.#"), 2 * kBlock);
  const Side to = on_host(pinned_memory(kBlock), 64);
  model().copy(to, from, {64, 2});
  const Error status =
      hipMemcpy2D_spt(pointer(to.base), to.pitch, pointer(from.base), from.pitch, 64, 2, kDeviceToHost);
  note("bytes", model().look());
  note("result", status);
}

// The repair must wait for the fill before it, and must not wait for the stream itself.
CASE(sparse_rows_in_stream_order) {
  const Side grid = on_device(mapped_memory("#.#"), 2 * kBlock);
  const Side out = on_host(pinned_memory(kBlock), 64);
  const StreamHandle stream = new_stream();
  Gate gate(stream);
  OK(hipMemsetAsync(pointer(grid.row(1, 0)), 0x5a, 32, stream));
  model().fill(grid.offset(0, 1), {32}, 0x5a);
  const Error status = copy_2d(out, grid, {64, 2}, stream);
  gate.open();
  note_outcome(status);
}

CASE(captured_fill_before_its_rights) {
  const Address block = mapped_memory("r");
  const StreamHandle stream = new_stream();
  const Captured captured = capture(stream, [&] { return hipMemsetAsync(pointer(block), 2, 64, stream); });
  grant(block, kBlock, 0, AccessRequest::kReadWrite);
  model().fill(on_device(block), {64}, 2);
  OK(hipGraphLaunch(captured.graph, stream));
  note_outcome(captured.status);
}

CASE(sparse_rows_under_capture) {
  const Side grid = on_device(mapped_memory("#.#"), 2 * kBlock);
  const Side out = on_host(pinned_memory(kBlock), 64);
  const StreamHandle stream = new_stream();
  const Captured captured = capture(stream, [&] { return copy_2d(out, grid, {64, 2}, stream); });
  note("before_launch", model().look());
  for (const int value : {1, 2}) {
    OK(hipMemsetAsync(pointer(grid.row(1, 0)), value, 8, stream));
    model().fill(grid.offset(0, 1), {8}, value);
    model().copy(out, grid, {64, 2});
    OK(hipGraphLaunch(captured.graph, stream));
    OK(hipStreamSynchronize(stream));
  }
  note_outcome(captured.status);
}

CASE(fill_across_adjacent_mappings) {
  const Side target = on_device(mapped_memory("##") + 8);
  model().fill(target, {kBlock}, 0x01020304, 4);
  conclude(hipMemsetD32(pointer(target.base), 0x01020304, kBlock / 4));
}

// The runtime accepts it, since the bytes that it sets would fit in the first mapping.
CASE(fill_rows_across_adjacent_mappings) {
  const Side grid = on_device(mapped_memory("##"), kBlock);
  model().fill(grid, {64, 2}, 7);
  conclude(hipMemset2D(pointer(grid.base), grid.pitch, 7, 64, 2));
}

CASE(fill_rows_around_a_hole) {
  const Side grid = on_device(mapped_memory("#.#"), 2 * kBlock);
  model().fill(grid, {kBlock, 2}, 7);
  conclude(hipMemset2D(pointer(grid.base), grid.pitch, 7, kBlock, 2));
}

CASE(fill_rows_under_capture) {
  const Side grid = on_device(mapped_memory("##") + 125, kBlock * 3 / 4);
  const StreamHandle stream = new_stream();
  const Captured captured =
      capture(stream, [&] { return hipMemset2DAsync(pointer(grid.base), grid.pitch, 7, 64, 3, stream); });
  model().fill(grid, {64, 3}, 7);
  OK(hipGraphLaunch(captured.graph, stream));
  note_outcome(captured.status);
}

CASE(fill_rows_into_a_hole) {
  const Side grid = on_device(mapped_memory("#.#"), kBlock);
  model().fill(grid, {64, 2}, 7);
  conclude(hipMemset2D(pointer(grid.base), grid.pitch, 7, 64, 2));
}

CASE_AND_TWIN(linear_into_a_hole) {
  conclude(copy(on_device(mapped_memory(faulty ? "#.#" : "###")), on_host(pageable_memory(3 * kBlock)),
                2 * kBlock));
}

CASE(linear_past_the_reservation) {
  const Address last = mapped_memory("..#") + 2 * kBlock;
  conclude(copy(on_device(last), on_host(pageable_memory(2 * kBlock)), kBlock + 64));
}

CASE(inferred_copy_from_a_hole) {
  const Side hole = on_device(mapped_memory("#.") + kBlock).labelled(Label::kUnified);
  conclude(copy(on_host(pageable_memory(kBlock)), hole, 64));
}

CASE(row_in_a_hole) {
  conclude(copy_2d(on_host(pageable_memory(kBlock), 64), on_device(mapped_memory("#.#"), kBlock), {64, 3}));
}

CASE(mapping_without_access) {
  conclude(copy(on_device(mapped_memory("n")), on_host(pageable_memory(kBlock)), 64));
}

CASE_AND_TWIN(write_to_read_only_mapping) {
  const Side mapping = on_device(mapped_memory("r"));
  const Side host = on_host(pageable_memory(kBlock));
  conclude(faulty ? copy(mapping, host, 64) : copy(host, mapping, 64));
}

CASE_AND_TWIN(unmap_twice) {
  const Address block = mapped_memory("n");
  if (faulty) OK(hipMemUnmap(pointer(block), kBlock));
  conclude(hipMemUnmap(pointer(block), kBlock));
}

CASE_AND_TWIN(release_twice) {
  end_process_after_case();
  const MemoryHandle handle = create_handle(kBlock, 0);
  if (faulty) OK(hipMemRelease(handle));
  conclude(hipMemRelease(handle));
}

CASE_AND_TWIN(free_a_reservation_twice) {
  const Address base = mapped_memory(".");
  if (faulty) OK(hipMemAddressFree(pointer(base), kBlock));
  conclude(hipMemAddressFree(pointer(base), kBlock));
}

// Its address is not mapped until the graph runs.
CASE(memory_that_a_graph_owns) {
  const Address in = pinned_memory(kBlock);
  const Address out = pinned_memory(kBlock);
  OK(hipFree(pointer(untouched_device_memory(kBlock))));
  const StreamHandle stream = new_stream();
  const Captured captured = capture(stream, [&] {
    void* owned = nullptr;
    OK(hipMallocAsync(&owned, kBlock, stream));
    OK(hipMemcpyAsync(owned, pointer(in), kBlock, kHostToDevice, stream));
    OK(hipMemcpyAsync(pointer(out), owned, kBlock, kDeviceToHost, stream));
    return hipFreeAsync(owned, stream);
  });
  model().copy(on_host(out), on_host(in), {kBlock});
  conclude(hipGraphLaunch(captured.graph, stream));
}

CASE_AND_TWIN(fill_a_mapping_of_the_other_device) {
  const Side target = on_device(mapped_memory("#", 1));
  if (!faulty) grant(target.base, kBlock, 0, AccessRequest::kReadWrite);
  model().fill(target, {64}, 3);
  conclude(hipMemset(pointer(target.base), 3, 64));
}

CASE(export_a_mapping) {
  IpcHandle handle{};
  conclude(hipIpcGetMemHandle(&handle, pointer(mapped_memory("#"))));
}

CASE(remapped_block) {
  const Address block = mapped_memory("n");
  OK(hipMemUnmap(pointer(block), kBlock));
  const MemoryHandle handle = create_handle(kBlock, 0);
  OK(hipMemMap(pointer(block), kBlock, 0, handle, 0));
  OK(hipMemRelease(handle));
  grant(block, kBlock, 0, AccessRequest::kReadWrite);
  model().watch(Label::kDevice, block, kBlock);
  conclude(copy_2d(on_host(pageable_memory(kBlock), 64), on_device(block, 128), {64, 8}));
}

CASE_AND_TWIN(linear_between_local_mappings) {
  const Address from = mapped_memory("#", 0);
  const Address to = mapped_memory("#", 1);
  if (!faulty) {
    grant(from, kBlock, 1, AccessRequest::kReadWrite);
    grant(to, kBlock, 0, AccessRequest::kReadWrite);
  }
  conclude(copy(on_device(to + 1), on_device(from + 2), kBlock - 10));
}

CASE(rows_between_local_mappings) {
  conclude(copy_2d(on_device(mapped_memory("#", 1), 240), on_device(mapped_memory("#", 0), 256), {200, 60}));
}
