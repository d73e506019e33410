// Copies and fills that name bytes which are not there, or which they have no right to.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

void note_fault(Address address) { note_unsigned("at_fault", address); }

void fill_linear(Scene& scene, Address address, std::size_t words) {
  scene.model.fill(on_device(address), {words * 4}, 0x02020202);
  // Where nothing is watched the model expects no change, so a refusal is "right" there.
  scene.conclude(cuMemsetD32(address, 0x02020202, words));
}

}  // namespace

CASE_AND_TWIN(upload_into_a_hole) {
  Scene scene;
  const Address hole = scene.blocks(faulty ? "#." : "##") + kGranule;
  note_fault(hole);
  scene.blocking({on_device(hole - 1000), on_host(scene.pageable(4096)), {3000}}, copy_1d);
}

CASE_AND_TWIN(download_across_a_hole) {
  Scene scene;
  const Address hole = scene.blocks(faulty ? "#.#" : "###") + kGranule;
  note_fault(hole);
  scene.blocking({on_host(scene.pageable(3 * kMiB)), on_device(hole - 100), {kGranule + 200}}, copy_1d);
}

CASE_AND_TWIN(fill_before_mapping) {
  Scene scene;
  const Address block = scene.blocks(faulty ? "." : "#");
  note_fault(block);
  fill_linear(scene, block, 1000);
}

CASE_AND_TWIN(download_after_unmap) {
  Scene scene;
  const Address base = scene.blocks("##");
  scene.unmap_early(faulty ? base : base + kGranule);
  note_fault(base + 64);
  scene.blocking({on_host(scene.pageable(4096)), on_device(base + 64), {3000}}, copy_1d);
}

// The first two rows could be repaired, but the copy is judged as a whole.
CASE_AND_TWIN(last_row_in_a_hole) {
  Scene scene;
  const Address base = scene.blocks(faulty ? "#.#.." : "#####");
  note_fault(base + 4 * kGranule);
  scene.blocking({on_host(scene.pageable(4096), 400), on_device(base, 2 * kGranule), {333, 3}}, copy_2d);
}

// The driver checks the span from the base pointer, accepts the copy, and faults.
CASE_AND_TWIN(offset_row_in_a_hole) {
  Scene scene;
  const Address base = scene.blocks(faulty ? "###..." : "###.#.");
  note_fault(base + 4 * kGranule);
  scene.blocking({on_host(scene.pageable(64), 1), on_device(base, 2 * kGranule).offset(0, 1), {1, 2}},
                 copy_2d);
}

// The driver takes the hole for host memory, and reads it.
CASE_AND_TWIN(undirected_from_a_hole) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "#." : "##") + kGranule).labelled(Label::kUnified);
  note_fault(from.base);
  scene.blocking({on_device(scene.device(4096)), from, {3000}}, copy_1d);
}

CASE_AND_TWIN(captured_into_a_hole) {
  Scene scene;
  const Side to = on_device(scene.blocks(faulty ? "#.." : "###"), 2 * kGranule);
  scene.captured({to, on_host(scene.pinned(4096), 400), {333, 2}}, copy_2d);
}

CASE_AND_TWIN(upload_far_past_the_end) {
  Scene scene;
  const Address small = scene.device(faulty ? 256 : 16384);
  scene.device(16384);  // the likely neighbour
  note_fault(small + 256);
  scene.blocking({on_device(small), on_host(scene.pageable(16384)), {16384}}, copy_1d);
}

CASE_AND_TWIN(one_byte_past_plain) {
  Scene scene;
  const Address from = scene.device(1000);
  note_fault(from + 1000);
  scene.blocking({on_host(scene.pageable(4096)), on_device(from), {faulty ? 1001U : 1000U}}, copy_1d);
}

CASE_AND_TWIN(one_byte_past_pool) {
  Scene scene;
  scene.blocking({on_device(scene.pool(1000)), on_device(scene.device(4096)), {faulty ? 1001U : 1000U}},
                 copy_1d);
}

CASE_AND_TWIN(one_byte_past_pinned) {
  Scene scene;
  scene.blocking({on_host(scene.pinned(1000)), on_device(scene.device(4096)), {faulty ? 1001U : 1000U}},
                 copy_1d);
}

CASE_AND_TWIN(one_byte_past_managed) {
  Scene scene;
  scene.blocking({on_device(scene.managed(1000)), on_device(scene.device(4096)), {faulty ? 1001U : 1000U}},
                 copy_1d);
}

CASE_AND_TWIN(starts_at_the_end) {
  Scene scene;
  scene.free_early(scene.device(4096));  // what lay there before is not to blame
  const Address end = scene.device(1000) + 1000;
  note_fault(end);
  scene.blocking({on_host(scene.pageable(64)), on_device(faulty ? end : end - 16), {16}}, copy_1d);
}

CASE_AND_TWIN(across_two_neighbours) {
  Scene scene;
  const Address first = scene.device(512);
  scene.device(512);
  scene.blocking({on_device(first), on_host(scene.pageable(1024)), {faulty ? 1024U : 512U}}, copy_1d);
}

CASE_AND_TWIN(fill_past_the_end) {
  Scene scene;
  fill_linear(scene, scene.device(1000), faulty ? 1000 : 250);
}

CASE_AND_TWIN(offset_rows_past_the_end) {
  Scene scene;
  const Side to = on_device(scene.device(5120), 512).offset(0, faulty ? 8 : 6);
  scene.blocking({to, on_host(scene.pageable(4096), 300), {300, 4}}, copy_2d);
}

CASE_AND_TWIN(dense_rows_past_the_end) {
  Scene scene;
  const Copy copy{
      on_device(scene.device(1000), 300), on_host(scene.pageable(4096), 300), {300, faulty ? 4U : 3U}};
  scene.blocking(copy, copy_2d_without_pitch);
}

CASE_AND_TWIN(null_destination) {
  Scene scene;
  scene.blocking({on_device(faulty ? 0 : scene.device(100)), on_host(scene.pageable(100)), {100}}, copy_1d);
}

CASE_AND_TWIN(null_source) {
  Scene scene;
  scene.blocking({on_device(scene.device(100)), on_host(faulty ? 0 : scene.pageable(100)), {100}}, copy_1d);
}

CASE(negative_size) {
  Scene scene;
  scene.conclude(cuMemcpyDtoD(scene.device(4096), scene.device(4096), static_cast<std::size_t>(-16)));
}

// Modulo 2^64, the third row is back inside the allocation.
CASE(span_wraps_around) {
  Scene scene;
  const Side from = on_device(scene.device(4096), (1ULL << 63) + 512);
  scene.conclude(copy_2d({on_device(scene.device(4096), 512), from, {16, 3}}, nullptr));
}

CASE_AND_TWIN(access_never_set) {
  Scene scene;
  const Address block = scene.blocks(".");
  map_block(block, faulty ? CU_MEM_ACCESS_FLAGS_PROT_NONE : CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  note_fault(block);
  note("result", cuMemcpyHtoD(block, pointer(scene.pageable(4096)), 3000));
  OK(set_access(block, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  OK(cuCtxSynchronize());
  unmap_block(block);
}

// Setting access over a hole succeeds, but leaves out the mappings after it.
CASE_AND_TWIN(access_set_over_a_hole) {
  Scene scene;
  const Address base = scene.blocks(faulty ? "#.." : "##.");
  const Address last = base + 2 * kGranule;
  map_block(last, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  OK(set_access(base, 3 * kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  note_fault(last);
  note("result", cuMemcpyHtoD(last, pointer(scene.pageable(4096)), 3000));
  OK(cuCtxSynchronize());
  unmap_block(last);
}

// The twin reads what the faulty case writes.
CASE_AND_TWIN(write_to_read_only) {
  Scene scene;
  const Address second = scene.blocks("##") + kGranule;
  OK(set_access(second, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READ));
  const Side mapped = on_device(second - 1000);
  const Side host = on_host(scene.pageable(4096));
  note_fault(second);
  scene.blocking({faulty ? mapped : host, faulty ? host : mapped, {3000}}, copy_1d);
}

CASE_AND_TWIN(fill_of_read_only) {
  Scene scene;
  const Address block = scene.blocks("#");
  OK(set_access(block, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READ));
  if (!faulty) OK(set_access(block, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  fill_linear(scene, block, 1000);
}

// Splitting the copy at its hole would let the first row through.
CASE(sparse_rows_with_one_read_only) {
  Scene scene;
  const Address base = scene.blocks("#.#");
  OK(set_access(base + 2 * kGranule, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READ));
  scene.blocking({on_device(base, 2 * kGranule), on_host(scene.pageable(4096), 400), {333, 2}}, copy_2d);
}
