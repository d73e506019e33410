// Host ranges that start in one registration and leave it.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kPart = 64 * kKiB;

// Host memory in several registrations side by side; for a twin, in one.
Address registered(Scene& scene, bool faulty, std::size_t parts, std::size_t part_size = kPart) {
  const Address host = scene.pageable(parts * part_size);
  if (!faulty) scene.register_host(host, parts * part_size);
  for (std::size_t i = 0; faulty && i < parts; ++i) scene.register_host(host + i * part_size, part_size);
  return host;
}

Copy upload_across_two(Scene& scene, bool faulty) {
  return {on_device(scene.device(kPart)), on_host(registered(scene, faulty, 2) + kPart - 1000), {3000}};
}

}  // namespace

CASE_AND_TWIN(upload_across_two) {
  Scene scene;
  const Side from = on_host(registered(scene, faulty, 2, kMiB) + 960 * kKiB);
  scene.blocking({on_device(scene.device(kMiB) + 64), from, {128 * kKiB}}, copy_1d);
}

CASE_AND_TWIN(download_across_five) {
  Scene scene;
  scene.blocking(
      {on_host(registered(scene, faulty, 5) + 9), on_device(scene.device(5 * kPart)), {5 * kPart - 20}},
      copy_1d);
}

CASE_AND_TWIN(upload_with_a_pageable_tail) {
  Scene scene;
  const Address host = scene.pageable(16 * kKiB);
  scene.register_host(host, faulty ? 4 * kKiB : 16 * kKiB);
  scene.blocking({on_device(scene.device(kPart) + 64), on_host(host), {16 * kKiB}}, copy_1d);
}

// The program takes all of it for pinned memory, which is read when the stream gets there.
CASE(queued_upload_with_a_pageable_tail) {
  Scene scene;
  const Address host = scene.pageable(16 * kKiB);
  scene.register_host(host, 4 * kKiB);
  scene.gated({on_device(scene.device(kPart) + 64), on_host(host), {16 * kKiB}}, copy_1d);
}

CASE(upload_with_a_pageable_middle) {
  Scene scene;
  const Address host = scene.pageable(3 * kPart);
  scene.register_host(host, kPart);
  scene.register_host(host + 2 * kPart, kPart);
  scene.blocking({on_device(scene.device(3 * kPart)), on_host(host + 1), {3 * kPart - 2}}, copy_1d);
}

CASE_AND_TWIN(download_into_a_pageable_tail) {
  Scene scene;
  const Address host = scene.pageable(16 * kKiB);
  scene.register_host(host, 4 * kKiB);
  scene.blocking({on_host(host), on_device(scene.device(kPart)), {faulty ? 4097U : 4096U}}, copy_1d);
}

CASE(upload_with_an_unreadable_tail) {
  Scene scene;
  const Address host = scene.pageable(kPart);
  scene.register_host(host, kPart);
  scene.blocking({on_device(scene.device(2 * kPart)), on_host(host), {kPart + 100}}, copy_1d);
}

// Some rows straddle a border, and other borders fall between rows.
CASE_AND_TWIN(rows_across_three) {
  Scene scene;
  const Side from = on_host(registered(scene, faulty, 3), 1000).offset(30, 2);
  scene.blocking({on_device(scene.device(4 * kPart), 1024), from, {300, 190}}, copy_2d);
}

CASE_AND_TWIN(slices_across_three) {
  Scene scene;
  const Side to = on_host(registered(scene, faulty, 3), 1000, 40).offset(10, 1);
  scene.blocking({to, on_device(scene.device(4 * kPart), 1024, 40), {900, 35, 4}}, copy_3d);
}

CASE_AND_TWIN(queued_upload) {
  Scene scene;
  scene.gated(upload_across_two(scene, faulty), copy_1d);
}

CASE_AND_TWIN(captured_upload) {
  Scene scene;
  scene.captured(upload_across_two(scene, faulty), copy_1d);
}

CASE(pageable_range_covers_a_registration) {
  Scene scene;
  const Address host = scene.pageable(3 * kPart);
  scene.register_host(host + kPart, kPart);
  scene.blocking({on_host(host), on_device(scene.device(3 * kPart)), {3 * kPart}}, copy_1d);
}

CASE_AND_TWIN(through_an_array) {
  Scene scene;
  const Copy copy{
      on_host(registered(scene, faulty, 2) + kPart - 500), upload_across_two(scene, faulty).from, {3000}};
  const CUDA_ARRAY_DESCRIPTOR shape{4096, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  CUarray array = nullptr;
  OK(cuArrayCreate(&array, &shape));
  scene.model.copy(copy.to, copy.from, copy.extent);
  CUresult result = cuMemcpyHtoA(array, 100, pointer(copy.from.base), 3000);
  if (result == CUDA_SUCCESS)
    result = cuMemcpyAtoHAsync(pointer(copy.to.base), array, 100, 3000, scene.stream);
  scene.conclude(result);
  OK(cuArrayDestroy(array));
}
