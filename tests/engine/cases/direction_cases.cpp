// Copies whose labels disagree with their pointers, and linear copies of pitched memory.
#include <cstring>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 3000;
constexpr Extent kImage{66 * sizeof(double), 66};

// The same pointers with the two labels exchanged.
Copy mislabel_if(bool faulty, const Copy& copy) {
  if (!faulty) return copy;
  return {copy.to.labelled(copy.from.label), copy.from.labelled(copy.to.label), copy.extent};
}

void upload_labelled_download(Scene& scene, bool faulty, Address to) {
  scene.blocking(mislabel_if(faulty, {on_device(to), on_host(scene.pageable(kSize)), {kSize}}), copy_1d);
}

// Treats padded rows as dense ones.
CUresult copy_as_if_dense(const Copy& copy, CUstream stream) {
  return copy_1d({copy.to, copy.from, {copy.extent.width * copy.extent.height}}, stream);
}

void copy_image(bool faulty, bool upload) {
  Scene scene;
  Side padded = on_device(0);
  padded.base = scene.pitched(kImage.width, kImage.height, &padded.pitch);
  const Side dense = on_host(scene.pageable(40000) + 64, kImage.width);
  const Copy copy{upload ? padded : dense, upload ? dense : padded, kImage};
  note_unsigned("pitch", padded.pitch);
  scene.model.copy(copy.to, copy.from, copy.extent);
  scene.conclude(faulty ? copy_as_if_dense(copy, nullptr) : copy_2d(copy, nullptr));
}

}  // namespace

// From the second row on the buffer is no longer all zeros, but each row still is.
CASE_AND_TWIN(rows_downloaded_as_uploads) {
  Scene scene;
  std::size_t pitch = 0;
  const Address image = scene.pitched(kImage.width, kImage.height, &pitch);
  launch_kernel("nothing");
  const Address host = scene.zeroed_pageable(40000);
  CUresult result = CUDA_SUCCESS;
  for (std::size_t row = 0; row < kImage.height; ++row) {
    const Copy copy{on_host(host + row * kImage.width), on_device(image + row * pitch), {kImage.width}};
    result = copy_1d(mislabel_if(faulty, copy), nullptr);
  }
  scene.model.copy(on_host(host, kImage.width), on_device(image, pitch), kImage);
  scene.conclude(result);
}

CASE_AND_TWIN(upload_into_fresh_memory) {
  Scene scene;
  launch_kernel("nothing");  // before the allocation, so it cannot have written there
  upload_labelled_download(scene, faulty, scene.fresh_device(4096));
}

// Only the count of launches tells that the source may hold data.
CASE_AND_TWIN(download_of_a_kernels_output) {
  Scene scene;
  const Address from = scene.fresh_device(kSize);
  launch_kernel("nothing");
  const Address host = scene.pageable(4096);
  std::memset(pointer(host), 0xaa, 4096);
  scene.model.look();
  scene.blocking(mislabel_if(faulty, {on_host(host), on_device(from), {kSize}}), copy_1d);
}

CASE_AND_TWIN(rows_in_2d) {
  Scene scene;
  const Copy copy{on_host(scene.zeroed_pageable(4096), 200), on_device(scene.device(4096), 512), {100, 5}};
  scene.blocking(mislabel_if(faulty, copy), copy_2d_unaligned);
}

CASE_AND_TWIN(queued_download) {
  Scene scene;
  const Copy copy{on_host(scene.zeroed_pageable(4096)), on_device(scene.device(kSize)), {kSize}};
  scene.ordered(mislabel_if(faulty, copy), copy_1d);
}

// On the second round the destination holds data.
CASE(site_keeps_its_verdict) {
  Scene scene;
  const Address to = scene.fresh_device(4096);
  for (int round = 0; round < 2; ++round) upload_labelled_download(scene, true, to);
}

CASE_AND_TWIN(upload_over_copied_data) {
  Scene scene;
  upload_labelled_download(scene, faulty, scene.device(4096));
}

CASE(upload_over_filled_data) {
  Scene scene;
  const Address to = scene.fresh_device(4096);
  OK(cuMemsetD8(to + 4000, 7, 1));
  scene.model.look();
  upload_labelled_download(scene, true, to);
}

CASE(upload_after_a_kernel) {
  Scene scene;
  const Address to = scene.fresh_device(4096);
  launch_kernel("nothing");
  upload_labelled_download(scene, true, to);
}

CASE(upload_after_a_graph) {
  Scene scene;
  const Address other = scene.device(64);
  begin_capture(scene.stream);
  OK(cuMemsetD8Async(other, 7, 64, scene.stream));
  CUgraphExec executable = instantiate(end_capture(scene.stream));
  const Address to = scene.fresh_device(4096);
  OK(cuGraphLaunch(executable, scene.stream));
  OK(cuStreamSynchronize(scene.stream));
  scene.model.look();
  upload_labelled_download(scene, true, to);
  OK(cuGraphExecDestroy(executable));
}

CASE(upload_into_shared_memory) {
  Scene scene;
  const Address to = scene.fresh_device(kGranule);
  CUipcMemHandle handle;
  OK(cuIpcGetMemHandle(&handle, to));
  upload_labelled_download(scene, true, to);
}

// Only the last byte differs from the rest.
CASE_AND_TWIN(download_over_host_data) {
  Scene scene;
  const Address host = scene.zeroed_pageable(4096);
  std::memset(pointer(host + kSize - 1), 2, 1);
  scene.model.look();
  scene.blocking(mislabel_if(faulty, {on_host(host), on_device(scene.device(kSize)), {kSize}}), copy_1d);
}

CASE(download_of_fresh_memory) {
  Scene scene;
  const Address host = scene.pageable(4096);
  std::memset(pointer(host), 0xaa, 4096);
  scene.model.look();
  scene.blocking(mislabel_if(true, {on_host(host), on_device(scene.fresh_device(kSize)), {kSize}}), copy_1d);
}

CASE_AND_TWIN(host_source_labelled_device) {
  Scene scene;
  const Side from = on_host(scene.pageable(4096)).labelled(faulty ? Label::kDevice : Label::kHost);
  scene.blocking({on_device(scene.device(4096)), from, {kSize}}, copy_1d);
}

CASE_AND_TWIN(host_destination_labelled_device) {
  Scene scene;
  const Side to = on_host(scene.pageable(4096)).labelled(faulty ? Label::kDevice : Label::kUnified);
  scene.blocking({to, on_host(scene.pageable(4096)), {kSize}}, copy_1d);
}

// The program wrote &pointer where it meant pointer.
CASE(upload_into_the_pointer_variable) {
  Scene scene;
  const Address slot = scene.pageable(4096);
  const Address allocation = scene.device(4096);
  std::memcpy(pointer(slot), &allocation, sizeof allocation);
  scene.model.look();
  scene.blocking({on_device(slot), on_host(scene.pageable(4096)), {64}}, copy_1d);
}

CASE_AND_TWIN(padded_image_download) { copy_image(faulty, false); }

CASE_AND_TWIN(padded_image_upload) { copy_image(faulty, true); }

CASE(whole_padded_image) {
  Scene scene;
  std::size_t pitch = 0;
  const Address image = scene.pitched(kImage.width, kImage.height, &pitch);
  const std::size_t size = pitch * kImage.height;
  scene.blocking({on_host(scene.pageable(size)), on_device(image), {size}}, copy_1d);
}

CASE(image_without_padding) {
  Scene scene;
  std::size_t pitch = 0;
  const Address image = scene.pitched(1024, 8, &pitch);
  CHECK_EQ(pitch, 1024);
  scene.blocking({on_host(scene.pageable(8192)), on_device(image), {8192}}, copy_1d);
}

CASE(pinned_upload_labelled_download) {
  Scene scene;
  scene.blocking(mislabel_if(true, {on_device(scene.device(4096)), on_host(scene.pinned(4096)), {kSize}}),
                 copy_1d);
}

CASE(device_source_labelled_host) {
  Scene scene;
  scene.blocking({on_device(scene.device(4096)), on_host(scene.device(4096)), {kSize}}, copy_1d);
}
