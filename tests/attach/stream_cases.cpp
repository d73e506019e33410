// Stream 0 means the legacy stream to some entry points, and the thread's own stream to their _ptds and _ptsz
// twins. A repair must use the stream that its caller meant.
#include <dlfcn.h>

#include "tests/support/cuda_scene.h"

extern "C" CUresult cuMemcpy2D_v2_ptds(const CUDA_MEMCPY2D* copy);
extern "C" CUresult cuMemcpy2DAsync_v2_ptsz(const CUDA_MEMCPY2D* copy, CUstream stream);

using namespace memguard::test;

namespace {

using Blocking = decltype(&cuMemcpy2D);
using Queued = decltype(&cuMemcpy2DAsync);

template <typename Function>
Function resolved(const char* name, cuuint64_t flags) {
  void* found = nullptr;
  OK(cuGetProcAddress(name, &found, 12000, flags, nullptr));
  return reinterpret_cast<Function>(found);
}

Copy sparse_download(Scene& scene) {
  return {on_host(scene.pinned(4096), 400), on_device(scene.blocks("#.#.#"), 2 * kGranule), {333, 3}};
}

Queued queued_call = nullptr;

CUresult on_stream_0(const Copy& copy, CUstream /*ignored*/) {
  const CUDA_MEMCPY2D description = describe_2d(copy);
  return queued_call(&description, nullptr);
}

void use_stream(Scene& scene, CUstream stream) {
  OK(cuStreamDestroy(scene.stream));
  scene.stream = stream;
}

// Pieces on the legacy stream would break the capture.
void capture_own_stream(Queued call) {
  Scene scene;
  use_stream(scene, CU_STREAM_PER_THREAD);
  queued_call = call;
  scene.captured(sparse_download(scene), on_stream_0);
  scene.stream = nullptr;
}

// Pieces on the legacy stream would wait for the other stream, and on a third they would miss the fill.
void pass_a_held_stream(Blocking call) {
  Scene scene;
  const Copy copy = sparse_download(scene);
  CUstream other = nullptr;
  OK(cuStreamCreate(&other, CU_STREAM_DEFAULT));
  const Gate gate(other);
  OK(cuMemsetD8Async(copy.from.row(2, 0), 0x10, 50, CU_STREAM_PER_THREAD));
  scene.model.fill(on_device(copy.from.row(2, 0)), {50}, 0x10);
  scene.model.copy(copy.to, copy.from, copy.extent);
  const CUDA_MEMCPY2D description = describe_2d(copy);
  const CUresult result = call(&description);
  note("last_row", *static_cast<std::uint8_t*>(pointer(copy.to.row(2, 0))) == 0x10 ? "arrived" : "missing");
  gate.open();
  scene.conclude(result);
  OK(cuStreamDestroy(other));
}

}  // namespace

CASE(linked_ptsz) { capture_own_stream(cuMemcpy2DAsync_v2_ptsz); }

CASE(dlsym_ptsz) {
  capture_own_stream(reinterpret_cast<Queued>(dlsym(RTLD_DEFAULT, "cuMemcpy2DAsync_v2_ptsz")));
}

CASE(resolved_ptsz) {
  capture_own_stream(resolved<Queued>("cuMemcpy2DAsync", CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

CASE(linked_ptds) { pass_a_held_stream(cuMemcpy2D_v2_ptds); }

CASE(resolved_ptds) {
  pass_a_held_stream(resolved<Blocking>("cuMemcpy2D", CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

// The writes around the copy go to a stream that only the legacy stream is ordered with. Asking for the other
// twin afterwards must not change what this one means.
CASE(resolved_legacy) {
  Scene scene;
  CUstream other = nullptr;
  OK(cuStreamCreate(&other, CU_STREAM_DEFAULT));
  use_stream(scene, other);
  queued_call = resolved<Queued>("cuMemcpy2DAsync", CU_GET_PROC_ADDRESS_LEGACY_STREAM);
  CHECK(queued_call != resolved<Queued>("cuMemcpy2DAsync", CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  scene.gated(sparse_download(scene), on_stream_0);
}
