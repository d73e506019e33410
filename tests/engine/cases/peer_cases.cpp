// Copies between two devices. Device 0 is current.
#include "tests/support/cuda_scene.h"

using namespace memguard::test;

namespace {

// Pools that are mapped on each device. Only for a twin may each device reach the other's.
struct Pools {
  Scene scene;
  const Address near = scene.blocks("###", 0);
  const Address far = scene.blocks("###", 1);

  explicit Pools(bool faulty) {
    if (faulty) return;
    OK(set_access(far, 3 * kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 0));
    OK(set_access(near, 3 * kGranule, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 1));
  }
  Copy rows() const { return {on_device(far + 64, 1024), on_device(near, 4096).offset(5, 3), {1000, 700}}; }
};

struct Allocations {
  static constexpr std::size_t kSize = 5 * kMiB;
  Scene scene;
  const Address near = scene.device(kSize);
  const Address far = allocate_far();

  Address allocate_far() {
    use_device(1);
    const Address address = scene.device(kSize);
    use_device(0);
    return address;
  }
  Copy line() const { return {on_device(far + 3), on_device(near + 8), {kSize - 100}}; }
  Copy slices() const {
    return {on_device(far, 512, 40).offset(1, 2, 3), on_device(near, 1024, 50), {300, 30, 4}};
  }
};

CUresult to_device_1(const Copy& copy, CUstream stream) {
  CUcontext far = use_device(1);
  CUcontext near = use_device(0);
  if (copy.extent.height > 1) {
    const CUDA_MEMCPY3D_PEER description = describe_peer(copy, far, near);
    return stream ? cuMemcpy3DPeerAsync(&description, stream) : cuMemcpy3DPeer(&description);
  }
  return stream ? cuMemcpyPeerAsync(copy.to.base, far, copy.from.base, near, copy.extent.width, stream)
                : cuMemcpyPeer(copy.to.base, far, copy.from.base, near, copy.extent.width);
}

}  // namespace

CASE_AND_TWIN(mapped_line) {
  Pools pools(faulty);
  pools.scene.blocking({on_device(pools.near + 9), on_device(pools.far + 100), {5 * kMiB}}, copy_1d);
}

CASE_AND_TWIN(mapped_rows) {
  Pools pools(faulty);
  pools.scene.blocking(pools.rows(), copy_2d);
}

CASE_AND_TWIN(mapped_slices) {
  Pools pools(faulty);
  const Side to = on_device(pools.near, 512, 40).offset(1, 2, 3);
  pools.scene.blocking({to, on_device(pools.far, 1024, 2048), {300, 30, 3}}, copy_3d);
}

CASE_AND_TWIN(mapped_rows_queued) {
  Pools pools(faulty);
  pools.scene.gated(pools.rows(), copy_2d);
}

CASE_AND_TWIN(mapped_rows_captured) {
  Pools pools(faulty);
  pools.scene.captured(pools.rows(), copy_2d);
}

CASE(mapped_rows_with_holes) {
  Scene scene;
  const Side to = on_device(scene.blocks("#.#.#", 1), 2 * kGranule);
  scene.blocking({to, on_device(scene.blocks("#", 0), 1024), {333, 3}}, copy_2d);
}

CASE(mapped_row_in_a_hole) {
  Scene scene;
  const Side to = on_device(scene.blocks("#.#..", 1), 2 * kGranule);
  scene.blocking({to, on_device(scene.blocks("#", 0), 1024), {333, 3}}, copy_2d);
}

CASE(plain_line) {
  Allocations memory;
  memory.scene.blocking(memory.line(), copy_1d);
}

CASE(plain_peer_call) {
  Allocations memory;
  memory.scene.blocking(memory.line(), to_device_1);
}

CASE(plain_rows) {
  Allocations memory;
  memory.scene.blocking({on_device(memory.far, 512).offset(7, 1), on_device(memory.near, 1024), {300, 90}},
                        copy_2d);
}

CASE(plain_slices) {
  Allocations memory;
  memory.scene.blocking(memory.slices(), to_device_1);
}

CASE(plain_line_queued) {
  Allocations memory;
  memory.scene.gated(memory.line(), to_device_1);
}

CASE(plain_slices_captured) {
  Allocations memory;
  memory.scene.captured(memory.slices(), copy_3d);
}

CASE(within_one_device) {
  Scene scene;
  scene.blocking({on_device(scene.device(4096)), on_device(scene.device(4096)), {3000}}, copy_1d);
}
