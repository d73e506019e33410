// Runtime calls that fail, and copies that go around the wrappers. It is built with the real static runtime,
// and with the stand-in.
#include <cuda_runtime_api.h>

#include <thread>

#include "tests/support/cuda_scene.h"
#include "tests/support/unwrapped.h"

using namespace memguard::test;

namespace {

CUresult finish(cudaError_t result) {
  note("last_error", cudaGetLastError());
  return static_cast<CUresult>(result);
}

CUresult upload_rows(const Copy& copy, CUstream) {
  return finish(cudaMemcpy2D(pointer(copy.to.base), copy.to.pitch, pointer(copy.from.base), copy.from.pitch,
                             copy.extent.width, copy.extent.height, cudaMemcpyHostToDevice));
}

template <int kKind>
CUresult upload(const Copy& copy, CUstream) {
  return finish(cudaMemcpy(pointer(copy.to.base), pointer(copy.from.base), copy.extent.width,
                           static_cast<cudaMemcpyKind>(kKind)));
}

Copy rows(Scene& scene, std::size_t pitch, std::size_t height) {
  return {on_device(scene.device(4096), pitch), on_host(scene.pageable(4096), 100), {100, height}};
}

}  // namespace

CASE_AND_TWIN(pitch_below_width) {
  Scene scene;
  scene.blocking(rows(scene, faulty ? 64 : 128, 4), upload_rows);
}

// A capture loop that hands over every frame with a pitch of 0.
CASE(frames_with_no_pitch) {
  Scene scene;
  const CUDA_ARRAY_DESCRIPTOR shape{100, 4, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  CUarray array = nullptr;
  OK(cuArrayCreate(&array, &shape));
  const void* frame = pointer(scene.pageable(4096));
  cudaError_t result = cudaSuccess;
  for (int i = 0; i < 1000; ++i) {
    result = cudaMemcpy2DToArray(reinterpret_cast<cudaArray_t>(array), 0, 0, frame, 0, 100, 4,
                                 cudaMemcpyHostToDevice);
  }
  note("result", finish(result));
  OK(cuArrayDestroy(array));
}

CASE(one_row_with_no_pitch) {
  Scene scene;
  scene.blocking(rows(scene, 0, 1), upload_rows);
}

CASE(box_wider_than_its_pitch) {
  Scene scene;
  cudaMemcpy3DParms box{};
  box.dstPtr = {pointer(scene.device(4096)), 128, 128, 4};
  box.srcPtr = {pointer(scene.pageable(4096)), 64, 64, 4};
  box.extent = {100, 4, 2};
  box.kind = cudaMemcpyHostToDevice;
  note("result", finish(cudaMemcpy3D(&box)));
}

CASE(no_such_direction) {
  Scene scene;
  scene.blocking(rows(scene, 128, 1), upload<7>);
}

CASE_AND_TWIN(overrun_that_the_driver_sees) {
  Scene scene;
  scene.blocking({on_device(scene.device(faulty ? 64 : 100)), on_host(scene.pageable(100)), {100}},
                 upload<cudaMemcpyHostToDevice>);
}

CASE_AND_TWIN(repaired_rows) {
  Scene scene;
  scene.blocking({on_device(scene.blocks(faulty ? "#.#" : "###"), 2 * kGranule),
                  on_host(scene.pageable(200), 100),
                  {100, 2}},
                 upload_rows);
}

CASE(double_free) {
  const Address address = allocate_device(64);
  OK(cudaFree(pointer(address)));
  note("result", finish(cudaFree(pointer(address))));
}

// The runtime call before it has ended, and must not lend its name.
CASE(driver_call_after_a_runtime_call) {
  Scene scene;
  const Copy copy{on_device(scene.device(64)), on_host(scene.pageable(100)), {100}};
  OK(cudaMemcpy(pointer(scene.device(64)), pointer(copy.from.base), 64, cudaMemcpyHostToDevice));
  scene.model.look();
  scene.blocking(copy, copy_1d);
}

CASE_AND_TWIN(around_the_wrappers) {
  Scene scene;
  auto* const upload = faulty ? unwrapped<decltype(cuMemcpyHtoD)>("cuMemcpyHtoD_v2") : cuMemcpyHtoD;
  const Copy copy = rows(scene, 0, 1);
  scene.model.copy(copy.to, copy.from, copy.extent);
  for (int i = 0; i < 3; ++i) OK(upload(copy.to.base, pointer(copy.from.base), copy.extent.width));
  scene.conclude(cuCtxSynchronize());
}

CASE(around_the_wrappers_in_a_new_thread) {
  Scene scene;
  const Address address = scene.device(64);
  CUcontext context = use_device(0);
  auto* const fill = unwrapped<decltype(cuMemsetD8)>("cuMemsetD8_v2");
  scene.model.fill(on_device(address), {64}, 2);
  std::thread([&] {
    unwrapped<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent")(context);
    fill(address, 2, 64);
  }).join();
  scene.conclude(cuCtxSynchronize());
}
