// Copies whose source and destination intersect.
#include <algorithm>
#include <cstring>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kLong = 8 * kMiB;  // the driver gets short overlapping copies right by luck

// A twin's two ranges touch, but do not intersect.
Copy shift_up(Scene& scene, bool faulty, std::size_t size, std::size_t distance) {
  if (!faulty) distance = size;
  const Address base = scene.device(size + distance + 128) + 64;
  return {on_device(base + distance), on_device(base), {size}};
}

Copy reversed(const Copy& copy) { return {copy.from, copy.to, copy.extent}; }

std::size_t free_memory() {
  std::size_t available = 0;
  std::size_t total = 0;
  OK(cuMemGetInfo(&available, &total));
  return available;
}

}  // namespace

CASE_AND_TWIN(shift_up) {
  Scene scene;
  scene.blocking(shift_up(scene, faulty, kLong, 256), copy_1d);
}

CASE_AND_TWIN(shift_down) {
  Scene scene;
  scene.blocking(reversed(shift_up(scene, faulty, kLong, 256)), copy_1d);
}

CASE(one_shared_byte) {
  Scene scene;
  scene.blocking(shift_up(scene, true, 5000, 4999), copy_1d);
}

// Longer than any sensible scratch buffer.
CASE(long_shift_by_one_byte) {
  Scene scene;
  scene.blocking(shift_up(scene, true, 70 * kMiB + 3, 1), copy_1d);
}

CASE(across_mappings) {
  Scene scene;
  const Address base = scene.blocks("####");
  scene.blocking({on_device(base + 1000).labelled(Label::kUnified), on_device(base), {7 * kMiB}}, copy_1d);
}

CASE_AND_TWIN(scroll_down) {
  Scene scene;
  const Side image = on_device(scene.device(2 * kLong + 4096), 4096);
  scene.blocking({image.offset(8, faulty ? 1 : 2048), image, {4000, 2048}}, copy_2d);
}

CASE(scroll_up) {
  Scene scene;
  const Side image = on_device(scene.device(kLong + 4096), 4096);
  scene.blocking({image, image.offset(8, 1), {4000, 2048}}, copy_2d);
}

// The early rows move up and the late ones down, so no order of rows is safe.
CASE(different_pitches) {
  Scene scene;
  const Address base = scene.device(kLong);
  scene.blocking({on_device(base + kMiB, 2048), on_device(base, 4096), {2000, 2000}}, copy_2d_unaligned);
}

CASE(same_start_with_different_pitches) {
  Scene scene;
  const Address base = scene.device(kLong);
  scene.blocking({on_device(base, 4096), on_device(base, 2048), {2000, 2000}}, copy_2d_unaligned);
}

CASE_AND_TWIN(slices) {
  Scene scene;
  const Side volume = on_device(scene.device(2 * kLong), 1024, 128);
  scene.blocking({volume.offset(3, 2, faulty ? 1 : 60), volume, {1000, 120, 60}}, copy_3d);
}

CASE(sparse_rows) {
  Scene scene;
  const Side rows = on_device(scene.blocks("#.#.#.#"), 2 * kGranule);
  scene.blocking({rows.offset(5, 1), rows, {3000, 3}}, copy_2d);
}

CASE_AND_TWIN(queued) {
  Scene scene;
  scene.gated(shift_up(scene, faulty, kLong, 256), copy_1d);
}

CASE_AND_TWIN(captured) {
  Scene scene;
  scene.captured(shift_up(scene, faulty, kLong, 256), copy_1d);
}

CASE(captured_rows) {
  Scene scene;
  const Address base = scene.device(kLong);
  scene.captured({on_device(base + kMiB, 2048), on_device(base, 4096), {2000, 2000}}, copy_2d);
}

// Two repairs in flight must not share their scratch memory.
CASE(two_streams) {
  Scene scene;
  CUstream other = nullptr;
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  const Copy copies[] = {shift_up(scene, true, kLong, 256), shift_up(scene, true, kLong, 256)};
  CUresult result = CUDA_SUCCESS;
  for (int i = 0; i < 2; ++i) {
    scene.model.copy(copies[i].to, copies[i].from, copies[i].extent);
    result = std::max(result, copy_1d(copies[i], i == 0 ? other : scene.stream));
  }
  OK(cuCtxSynchronize());
  scene.conclude(result);
  OK(cuStreamDestroy(other));
}

// Too large for the model: each word holds its own index.
CASE(gibibyte_by_four_bytes) {
  constexpr std::size_t kChunkWords = 4 * kMiB;
  constexpr std::size_t kChunk = kChunkWords * 4;
  constexpr std::size_t kWhole = 1024 * kMiB;
  std::vector<std::uint32_t> words(kChunkWords);
  std::vector<std::uint32_t> found(kChunkWords);
  const auto number_from = [&](std::size_t offset) {
    std::uint32_t* word = words.data();
    for (std::size_t i = 0; i < kChunkWords; ++i) word[i] = static_cast<std::uint32_t>(offset / 4 + i);
  };
  const Address base = allocate_device(kWhole + 8);
  OK(cuMemsetD32(base + kWhole, 0xabcdef, 2));
  for (std::size_t offset = 0; offset < kWhole; offset += kChunk) {
    number_from(offset);
    write_device(base + offset, words.data(), kChunk);
  }

  const std::size_t before = free_memory();
  note("result", cuMemcpyDtoD(base + 4, base, kWhole));
  const std::size_t during = free_memory();
  OK(cuCtxSynchronize());
  note("scratch_mib", static_cast<long long>(before - std::min({before, during, free_memory()})) >> 20);

  read_device(found.data(), base, 4);
  read_device(&found[1], base + kWhole + 4, 4);
  bool right = found[0] == 0 && found[1] == 0xabcdef;
  for (std::size_t offset = 0; right && offset < kWhole; offset += kChunk) {
    number_from(offset);
    read_device(found.data(), base + 4 + offset, kChunk);
    right = std::memcmp(found.data(), words.data(), kChunk) == 0;
  }
  note("bytes", right ? "right" : "wrong");
  free_device(base);
}

CASE(equal_ranges) {
  Scene scene;
  scene.blocking(shift_up(scene, true, kMiB, 0), copy_1d);
}

CASE(interleaved_rows) {
  Scene scene;
  const Side image = on_device(scene.device(kMiB), 1024);
  scene.blocking({image.offset(512, 0), image, {512, 1000}}, copy_2d);
}

// Even rows are read, and every other odd row is written.
CASE(interleaved_rows_with_different_pitches) {
  Scene scene;
  const Address base = scene.device(kMiB);
  scene.blocking({on_device(base + 512, 2048), on_device(base, 1024), {512, 500}}, copy_2d);
}

// The repair's scratch memory takes the addresses that were freed.
CASE(stale_pointer_after_a_repair) {
  CUdeviceptr freed = 0;
  Scene scene;
  const Copy shift = shift_up(scene, true, kLong, 256);
  OK(cuMemAlloc(&freed, 8 * kLong));
  OK(cuMemFree(freed));
  OK(cuMemcpyDtoD(shift.to.base, shift.from.base, kLong));
  note("taken", cuMemGetAddressRange(nullptr, nullptr, freed) == CUDA_SUCCESS);
  note("result", cuMemsetD8(freed, 1, 64));
}
