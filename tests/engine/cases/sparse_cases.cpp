// Copies and fills whose bytes are all mapped, while their span or their base pointer is not.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kEveryOther = 2 * kGranule;

const char* alternate_if(bool faulty) { return faulty ? "#.#.#" : "#####"; }

// Three rows, at odd addresses, one in every other block.
Side sparse_rows(Scene& scene, bool faulty) {
  return on_device(scene.blocks(alternate_if(faulty)) + 7, kEveryOther);
}
constexpr Extent kThreeRows{333, 3};

// Each block holds its number in its first byte, and two of those bytes are downloaded.
void download_column(bool faulty, std::size_t first_row) {
  Scene scene;
  const char* layout = faulty ? "#.#.#." : "###.#.";
  const Address grid = scene.blocks(layout);
  const Address host = scene.pageable(64) + 16;
  for (std::uint8_t block = 0; block < 6; ++block) {
    if (layout[block] == '#') write_device(grid + block * kGranule, &block, 1);
  }
  scene.model.look();
  scene.blocking({on_host(host, 1), on_device(grid, kEveryOther).offset(0, first_row), {1, 2}}, copy_2d);
  note("first", static_cast<std::uint8_t*>(pointer(host))[0]);
  note("second", static_cast<std::uint8_t*>(pointer(host))[1]);
}

void fill_rows(bool faulty, std::size_t element, bool queued) {
  Scene scene;
  const Side rows = on_device(scene.blocks(alternate_if(faulty)) + 12, kEveryOther);
  scene.model.fill(rows, {100, 3}, 0x08060402, element);
  scene.conclude(fill_2d(rows, {100, 3}, 0x08060402, element, queued ? scene.stream : nullptr));
}

// An array cannot be watched, so it starts as a copy of `mirror` and is copied back there at the end.
class MirroredArray {
 public:
  static constexpr Extent kShape{512, 5};

  explicit MirroredArray(Scene& scene) : mirror(on_host(scene.pageable(512 * 5), 512)) {
    const CUDA_ARRAY_DESCRIPTOR shape{kShape.width, kShape.height, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    OK(cuArrayCreate(&array_, &shape));
    OK(upload({mirror, mirror, kShape}));
  }
  ~MirroredArray() { cuArrayDestroy(array_); }

  // The array stands in for the end that names the mirror.
  CUresult upload(const Copy& copy) {
    CUDA_MEMCPY2D description = describe_2d(copy);
    description.dstMemoryType = CU_MEMORYTYPE_ARRAY;
    description.dstArray = array_;
    return cuMemcpy2D(&description);
  }
  CUresult download(const Copy& copy) {
    CUDA_MEMCPY2D description = describe_2d(copy);
    description.srcMemoryType = CU_MEMORYTYPE_ARRAY;
    description.srcArray = array_;
    return cuMemcpy2D(&description);
  }

  const Side mirror;

 private:
  CUarray array_ = nullptr;
};

}  // namespace

CASE_AND_TWIN(column_from_row_0) { download_column(faulty, 0); }

CASE_AND_TWIN(column_from_row_1) { download_column(faulty, 1); }

CASE_AND_TWIN(holes_in_source) {
  Scene scene;
  scene.blocking({on_host(scene.pinned(4096) + 3, 401), sparse_rows(scene, faulty), kThreeRows},
                 copy_2d_unaligned);
}

CASE_AND_TWIN(holes_in_destination) {
  Scene scene;
  scene.blocking({sparse_rows(scene, faulty), on_host(scene.pageable(4096), 401).offset(5, 2), kThreeRows},
                 copy_2d);
}

// The rows lie in blocks 0, 1, 3, 4, 6 and 7. A hole at 2 or at 5 cuts them once.
CASE_AND_TWIN(one_hole_among_six_rows) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "##.#####" : "########"), 3 * kMiB);
  scene.blocking({on_device(scene.device(4096), 512), from, {100, 6}}, copy_2d);
}

CASE_AND_TWIN(holes_on_both_sides) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "##.#####" : "########"), 3 * kMiB);
  const Side to = on_device(scene.blocks(faulty ? "#####.##" : "########"), 3 * kMiB);
  scene.blocking({to, from.offset(9, 0), {100, 6}}, copy_2d);
}

CASE_AND_TWIN(base_in_a_hole) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? ".#" : "##"), 4096).offset(10, 600);
  scene.blocking({on_host(scene.pageable(8192), 128), from, {100, 40}}, copy_2d);
}

CASE_AND_TWIN(unified_labels) {
  Scene scene;
  const Side to = on_host(scene.pageable(4096), 400).labelled(Label::kUnified);
  scene.blocking({to, sparse_rows(scene, faulty).labelled(Label::kUnified), kThreeRows}, copy_2d);
}

CASE_AND_TWIN(hole_between_slices) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "###.#" : "#####"), 1024, kEveryOther / 1024);
  scene.blocking({on_host(scene.pinned(64 * kKiB), 200, 60).offset(3, 2, 1), from.offset(8, 5), {150, 50, 3}},
                 copy_3d);
}

CASE_AND_TWIN(holes_between_rows_and_slices) {
  Scene scene;
  const Side to = on_device(scene.blocks(faulty ? "#.#.#.#" : "#######"), kEveryOther, 2);
  scene.blocking({to, on_device(scene.device(4096), 256, 3), {77, 2, 2}}, copy_3d);
}

CASE_AND_TWIN(peer_call_with_base_in_a_hole) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? ".#" : "##"), 1024, 512).offset(0, 0, 4);
  scene.blocking({on_device(scene.device(8192), 128, 10), from, {100, 10, 3}}, copy_3d_peer);
}

CASE_AND_TWIN(million_rows_in_two_slices) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? "#.#" : "###"), 4, kEveryOther / 4);
  scene.blocking({on_device(scene.device(kMiB), 1, 500'000), from, {1, 500'000, 2}}, copy_3d);
}

CASE_AND_TWIN(million_rows_after_a_hole) {
  Scene scene;
  const Side from = on_device(scene.blocks(faulty ? ".#" : "##"), 2).offset(0, kGranule / 2);
  scene.blocking({on_device(scene.device(kMiB), 1), from, {1, 1'000'000}}, copy_2d_unaligned);
}

CASE_AND_TWIN(fill_bytes) { fill_rows(faulty, 1, false); }

CASE_AND_TWIN(fill_shorts) { fill_rows(faulty, 2, true); }

CASE_AND_TWIN(fill_words) { fill_rows(faulty, 4, false); }

CASE_AND_TWIN(captured_fill) {
  Scene scene;
  const Side rows = sparse_rows(scene, faulty);
  scene.model.fill(rows, kThreeRows, 2);
  begin_capture(scene.stream);
  const CUresult queued = fill_2d(rows, kThreeRows, 2, 1, scene.stream);
  const CUresult ran = run_capture(scene.stream);
  scene.conclude(queued != CUDA_SUCCESS ? queued : ran);
}

CASE_AND_TWIN(into_an_array) {
  Scene scene;
  MirroredArray array(scene);
  const Copy copy{array.mirror.offset(16, 1), sparse_rows(scene, faulty), kThreeRows};
  scene.model.copy(copy.to, copy.from, copy.extent);
  const CUresult result = array.upload(copy);
  OK(array.download({array.mirror, array.mirror, MirroredArray::kShape}));
  scene.conclude(result);
}

CASE_AND_TWIN(out_of_an_array) {
  Scene scene;
  MirroredArray array(scene);
  const Copy copy{sparse_rows(scene, faulty), array.mirror.offset(16, 1), kThreeRows};
  scene.model.copy(copy.to, copy.from, copy.extent);
  scene.conclude(array.download(copy));
}

CASE_AND_TWIN(queued_download) {
  Scene scene;
  scene.gated({on_host(scene.pinned(4096), 400), sparse_rows(scene, faulty), kThreeRows}, copy_2d);
}

CASE_AND_TWIN(queued_upload) {
  Scene scene;
  scene.gated({sparse_rows(scene, faulty), on_host(scene.pinned(4096), 400), kThreeRows}, copy_2d);
}

CASE_AND_TWIN(queued_to_pageable_memory) {
  Scene scene;
  scene.ordered({on_host(scene.pageable(4096), 400), sparse_rows(scene, faulty), kThreeRows}, copy_2d);
}

CASE_AND_TWIN(queued_slices) {
  Scene scene;
  const Side from = on_device(scene.blocks(alternate_if(faulty)), 1024, kEveryOther / 1024);
  scene.gated({on_device(scene.device(8192), 128, 10), from, {100, 10, 3}}, copy_3d);
}

CASE_AND_TWIN(captured_download) {
  Scene scene;
  scene.captured({on_host(scene.pinned(4096), 400), sparse_rows(scene, faulty), kThreeRows}, copy_2d);
}

CASE_AND_TWIN(captured_on_both_sides) {
  Scene scene;
  scene.captured({sparse_rows(scene, faulty), sparse_rows(scene, faulty), kThreeRows}, copy_2d);
}

// A blocking call waits for what the legacy stream and the streams that synchronise with it hold.
CASE_AND_TWIN(blocking_after_queued_work) {
  Scene scene;
  CUstream earlier = nullptr;
  OK(cuStreamCreate(&earlier, CU_STREAM_DEFAULT));
  const Copy copy{on_host(scene.pinned(4096), 400), sparse_rows(scene, faulty), kThreeRows};
  OK(cuMemsetD8Async(copy.from.row(2, 0), 0x10, 50, earlier));
  scene.model.fill(on_device(copy.from.row(2, 0)), {50}, 0x10);
  scene.blocking(copy, copy_2d);
  OK(cuStreamDestroy(earlier));
}

CASE(linear_across_mappings) {
  Scene scene;
  scene.blocking(
      {on_host(scene.pageable(3 * kMiB)), on_device(scene.blocks("###") + kMiB + kMiB / 2), {3 * kMiB}},
      copy_1d);
}

// The driver takes a pitch of 0 for the X offset plus the width, and so must each piece.
CASE_AND_TWIN(offset_rows_with_pitch_0) {
  Scene scene;
  const Side to = on_host(scene.pageable(4096), 5 + kThreeRows.width).offset(5, 2);
  scene.blocking({to, sparse_rows(scene, faulty), kThreeRows}, copy_2d_without_pitch);
}

CASE(one_row_with_pitch_0) {
  Scene scene;
  scene.blocking({on_host(scene.pageable(4096)), on_device(scene.blocks("#.")), {100}}, copy_2d);
}

CASE(last_row_ends_with_its_block) {
  Scene scene;
  const Side from = on_device(scene.blocks("#.") + kGranule - 1024 - 100, 1024);
  scene.blocking({on_host(scene.pageable(4096), 100), from, {100, 2}}, copy_2d);
}

CASE(empty_copies) {
  Scene scene;
  const Address hole = scene.blocks(".");
  OK(cuMemcpyDtoD(0, 0, 0));
  OK(cuMemcpyHtoD(0, nullptr, 0));
  scene.blocking({on_host(scene.pageable(64)), on_device(hole), {0}}, copy_1d);
}

CASE(linear_across_reservations) {
  Scene scene;
  const Address first = reserve_blocks(2);
  OK(cuMemAddressFree(first, 2 * kGranule));
  for (const Address block : {first, first + kGranule}) {
    if (reserve_blocks(1, block) != block)
      return note("skipped", "the driver did not place two reservations side by side");
    map_block(block);
    scene.model.watch(Label::kDevice, block, kGranule);
  }
  scene.blocking({on_host(scene.pageable(4096)), on_device(first + kGranule - 1000), {3000}}, copy_1d);
}
