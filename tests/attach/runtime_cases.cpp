// Copies made through the CUDA runtime. It is built for the static and the shared runtime, each with the
// legacy and the per-thread default stream.
#include <cuda_runtime_api.h>

#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

constexpr Extent kImage{66 * sizeof(double), 66};

CUresult finish(cudaError_t result) {
  note("last_error", cudaGetLastError());
  return static_cast<CUresult>(result);
}

cudaMemcpyKind kind_of(const Copy& copy) {
  if (copy.from.label == Label::kHost) return cudaMemcpyHostToDevice;
  return copy.to.label == Label::kHost ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

CUresult runtime_1d(const Copy& copy, CUstream /*blocking only*/) {
  return finish(cudaMemcpy(pointer(copy.to.base), pointer(copy.from.base), copy.extent.width, kind_of(copy)));
}

CUresult runtime_2d(const Copy& copy, CUstream stream) {
  void* to = pointer(copy.to.row(0, 0));
  const void* from = pointer(copy.from.row(0, 0));
  const auto [width, height, depth] = copy.extent;
  return finish(
      stream
          ? cudaMemcpy2DAsync(to, copy.to.pitch, from, copy.from.pitch, width, height, kind_of(copy), stream)
          : cudaMemcpy2D(to, copy.to.pitch, from, copy.from.pitch, width, height, kind_of(copy)));
}

// Each block holds its number in its first byte, and two of those bytes are downloaded.
void download_column(const char* layout, std::size_t first_row) {
  Scene scene;
  const Address grid = scene.blocks(layout);
  const Address host = scene.pageable(64) + 16;
  for (std::uint8_t block = 0; block < 6; ++block) {
    if (layout[block] == '#')
      OK(cudaMemcpy(pointer(grid + block * kGranule), &block, 1, cudaMemcpyHostToDevice));
  }
  OK(cudaDeviceSynchronize());
  scene.model.look();
  scene.blocking({on_host(host, 1), on_device(grid, 2 * kGranule).offset(0, first_row), {1, 2}}, runtime_2d);
  note("digits",
       static_cast<std::uint8_t*>(pointer(host))[0] * 10 + static_cast<std::uint8_t*>(pointer(host))[1]);
}

Side allocate_image(Scene& scene) {
  void* memory = nullptr;
  std::size_t pitch = 0;
  OK(cudaMallocPitch(&memory, &pitch, kImage.width, kImage.height));
  scene.model.watch(Label::kDevice, address_of(memory), pitch * kImage.height);
  return on_device(address_of(memory), pitch);
}

}  // namespace

CASE(dense_column_from_row_0) { download_column("###.#.", 0); }

CASE(dense_column_from_row_1) { download_column("###.#.", 1); }

CASE(sparse_column_from_row_0) { download_column("#.#.#.", 0); }

CASE(sparse_column_from_row_1) { download_column("#.#.#.", 1); }

CASE_AND_TWIN(rows_downloaded_as_uploads) {
  Scene scene;
  const Side image = allocate_image(scene);
  const Side host = on_host(scene.zeroed_pageable(40000), kImage.width);
  cudaError_t result = cudaSuccess;
  for (std::size_t row = 0; row < kImage.height; ++row) {
    result = cudaMemcpy(pointer(host.row(row, 0)), pointer(image.row(row, 0)), kImage.width,
                        faulty ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);
  }
  scene.model.copy(host, image, kImage);
  scene.conclude(finish(result));
}

CASE(padded_image_download) {
  Scene scene;
  const Side image = allocate_image(scene);
  const Side host = on_host(scene.pageable(40000), kImage.width);
  scene.model.copy(host, image, kImage);
  scene.conclude(runtime_1d({host, image, {kImage.width * kImage.height}}, nullptr));
}

CASE(captured_sparse_upload) {
  Scene scene;
  scene.captured({on_device(scene.blocks("#.#"), 2 * kGranule), on_host(scene.pinned(4096), 400), {333, 2}},
                 runtime_2d);
}

CASE(sparse_fill) {
  Scene scene;
  const Side rows = on_device(scene.blocks("#.#"), 2 * kGranule);
  scene.model.fill(rows, {333, 2}, 2);
  const CUresult result = finish(cudaMemset2D(pointer(rows.base), rows.pitch, 2, 333, 2));
  OK(cudaDeviceSynchronize());
  scene.conclude(result);
}

CASE(upload_across_registrations) {
  Scene scene;
  const Address host = scene.pageable(2 * kMiB);
  for (const Address part : {host, host + kMiB})
    OK(cudaHostRegister(pointer(part), kMiB, cudaHostRegisterDefault));
  scene.blocking({on_device(scene.device(kMiB)), on_host(host + 960 * kKiB), {128 * kKiB}}, runtime_1d);
  for (const Address part : {host, host + kMiB}) OK(cudaHostUnregister(pointer(part)));
}

CASE(overlapping_shift) {
  Scene scene;
  const Address base = scene.device(9 * kMiB);
  scene.blocking({on_device(base + 256), on_device(base), {8 * kMiB}}, runtime_1d);
}

CASE(batch_on_the_legacy_stream) {
#if CUDART_VERSION >= 13000
  Scene scene;
  void* to[] = {pointer(scene.device(4096)), pointer(scene.device(4096))};
  const void* from[] = {pointer(scene.pinned(4096)), pointer(scene.pinned(4096))};
  const std::size_t sizes[] = {4096, 4096};
  for (int i = 0; i < 2; ++i)
    scene.model.copy(on_device(address_of(to[i])), on_host(address_of(from[i])), {4096});
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  std::size_t first_entry = 0;
  scene.conclude(
      finish(cudaMemcpyBatchAsync(to, from, sizes, 2, &attributes, &first_entry, 1, cudaStreamLegacy)));
#else
  note("skipped", "needs the CUDA 13 runtime");
#endif
}

CASE_AND_TWIN(upload_past_the_end) {
  Scene scene;
  void* small = nullptr;
  OK(cudaMalloc(&small, 256));
  scene.model.watch(Label::kDevice, address_of(small), 256);
  scene.blocking({on_device(address_of(small)), on_host(scene.pageable(16384)), {faulty ? 16384U : 256U}},
                 runtime_1d);
  OK(cudaFree(small));
}
