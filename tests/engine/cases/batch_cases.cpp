// Batch copies in both ABIs: that of CUDA 12.8, which reports the entry that failed, and that of CUDA 13.
#include <cstring>

#include "tests/support/cuda_scene.h"
#include "tests/support/stream_scene.h"

using namespace memguard::test;

namespace {

constexpr int kOldAbi = 12080;
constexpr int kNewAbi = 13000;
constexpr std::size_t kEntry = 4096;

using Copies = std::vector<Copy>;

CUresult send_batch(int abi, const Copies& copies, CUstream stream,
                    CUmemcpySrcAccessOrder order = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) {
  std::vector<CUdeviceptr> to, from;
  std::vector<std::size_t> sizes;
  for (const Copy& copy : copies) {
    to.push_back(copy.to.base);
    from.push_back(copy.from.base);
    sizes.push_back(copy.extent.width);
  }
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = order;
  std::size_t first_entry = 0;
  const auto call_with = [&](auto... last) {
    return call("cuMemcpyBatchAsync", abi, to.data(), from.data(), sizes.data(), copies.size(), &attributes,
                &first_entry, std::size_t{1}, last...);
  };
  if (abi == kNewAbi) return call_with(stream);
  std::size_t failed = 99;
  const CUresult result = call_with(&failed, stream);
  if (result != CUDA_SUCCESS) note_unsigned("failed_entry", failed);
  return result;
}

// Sends a linear copy as a batch of its two halves.
template <int kAbi>
CUresult in_halves(const Copy& copy, CUstream stream) {
  const std::size_t half = copy.extent.width / 2;
  return send_batch(kAbi,
                    {{copy.to, copy.from, {half}},
                     {on_device(copy.to.base + half), on_device(copy.from.base + half), {half}}},
                    stream);
}

CUmemcpy3DOperand operand(const Side& side) {
  CUmemcpy3DOperand result{};
  result.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
  result.op.ptr.ptr = side.row(0, 0);
  result.op.ptr.rowLength = side.pitch;
  result.op.ptr.layerHeight = side.slice_rows;
  return result;
}

CUDA_MEMCPY3D_BATCH_OP describe_entry(const Copy& copy) {
  CUDA_MEMCPY3D_BATCH_OP entry{};
  entry.src = operand(copy.from);
  entry.dst = operand(copy.to);
  entry.extent = {copy.extent.width, copy.extent.height, copy.extent.depth};
  entry.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  return entry;
}

template <int kAbi>
CUresult as_3d_batch(const Copy& copy, CUstream stream) {
  CUDA_MEMCPY3D_BATCH_OP entry = describe_entry(copy);
  if (kAbi == kNewAbi) return call("cuMemcpy3DBatchAsync", kAbi, std::size_t{1}, &entry, 0ULL, stream);
  std::size_t failed = 0;
  return call("cuMemcpy3DBatchAsync", kAbi, std::size_t{1}, &entry, &failed, 0ULL, stream);
}

Copy upload(Scene& scene, std::size_t size) {
  return {on_device(scene.device(size + 128) + 64), on_host(scene.pinned(size)), {size}};
}

Copy upload_across_registrations(Scene& scene, bool split) {
  const Address host = scene.pageable(4 * kEntry);
  scene.register_host(host, split ? 2 * kEntry : 4 * kEntry);
  if (split) scene.register_host(host + 2 * kEntry, 2 * kEntry);
  return {on_device(scene.device(kEntry)), on_host(host + 2 * kEntry - 1000), {kEntry}};
}

Copy slices(Scene& scene, const char* layout) {
  return {on_device(scene.device(8192), 128, 10), on_device(scene.blocks(layout), 1024, 4096), {100, 10, 2}};
}

void conclude(Scene& scene, const Copies& copies, CUresult result) {
  for (const Copy& copy : copies) scene.model.copy(copy.to, copy.from, copy.extent);
  OK(cuCtxSynchronize());
  scene.conclude(result);
}

void two_uploads(int abi, bool legacy_stream) {
  Scene scene;
  const Copies copies{upload(scene, kEntry), upload(scene, kEntry)};
  conclude(scene, copies, send_batch(abi, copies, legacy_stream ? nullptr : scene.stream));
}

// The driver takes no batch under capture, so a twin is only queued.
void capture_if(bool faulty, Scene& scene, const Copy& copy, Send send) {
  if (faulty) {
    scene.captured(copy, send);
  } else {
    scene.gated(copy, send);
  }
}

}  // namespace

CASE_AND_TWIN(legacy_stream) { two_uploads(kNewAbi, faulty); }

CASE_AND_TWIN(legacy_stream_old_abi) { two_uploads(kOldAbi, faulty); }

CASE_AND_TWIN(captured) {
  Scene scene;
  capture_if(faulty, scene, upload(scene, 2 * kEntry), in_halves<kNewAbi>);
}

CASE_AND_TWIN(captured_old_abi) {
  Scene scene;
  capture_if(faulty, scene, upload(scene, 2 * kEntry), in_halves<kOldAbi>);
}

CASE(slices_on_the_legacy_stream) {
  Scene scene;
  scene.blocking(slices(scene, "###"), as_3d_batch<kOldAbi>);
}

CASE(captured_slices) {
  Scene scene;
  scene.captured(slices(scene, "###"), as_3d_batch<kNewAbi>);
}

CASE_AND_TWIN(sparse_slices) {
  Scene scene;
  scene.gated(slices(scene, faulty ? "#.#" : "###"), as_3d_batch<kNewAbi>);
}

CASE_AND_TWIN(sparse_slices_old_abi) {
  Scene scene;
  scene.gated(slices(scene, faulty ? "#.#" : "###"), as_3d_batch<kOldAbi>);
}

// The caller may reuse the source as soon as the call returns, while the stream still has earlier work.
CASE_AND_TWIN(source_read_during_the_call) {
  Scene scene;
  const Copy copy = upload(scene, kEntry);
  const Address busy = allocate_device(64 * kMiB);
  CUstream stream = faulty ? nullptr : scene.stream;
  OK(cuMemsetD8Async(busy, 0, 64 * kMiB, stream));
  const CUresult result = send_batch(kNewAbi, {copy}, stream, CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL);
  if (result == CUDA_SUCCESS) std::memset(pointer(copy.from.base), 2, kEntry);
  scene.model.copy(copy.to, copy.from, copy.extent);
  scene.model.fill(copy.from, copy.extent, 2);
  conclude(scene, {}, result);
  free_device(busy);
}

CASE_AND_TWIN(entry_across_registrations) {
  Scene scene;
  const Copies copies{upload(scene, kEntry), upload_across_registrations(scene, faulty),
                      upload(scene, kEntry)};
  conclude(scene, copies, send_batch(kNewAbi, copies, scene.stream));
}

// Work that is queued before the batch writes its pageable source, and so does work that is queued after it.
CASE(pageable_source_in_stream_order) {
  Scene scene;
  Copy copy = slices(scene, "#.#");
  copy = {copy.from, on_host(scene.pageable(8192), 128, 10), copy.extent};
  scene.gated(copy, as_3d_batch<kNewAbi>);
}

CASE(overlapping_entry) {
  Scene scene;
  const Address base = scene.device(9 * kMiB);
  const Copies copies{upload(scene, kEntry), {on_device(base + 256), on_device(base), {8 * kMiB}}};
  conclude(scene, copies, send_batch(kNewAbi, copies, scene.stream));
}

CASE_AND_TWIN(third_entry_past_the_end) {
  Scene scene;
  Copies copies{upload(scene, kEntry), upload(scene, kEntry), upload(scene, kEntry), upload(scene, kEntry)};
  if (faulty) copies[2].to = on_device(scene.device(1000));
  conclude(scene, copies, send_batch(kOldAbi, copies, scene.stream));
}

// Splitting the first entry must neither move its bytes nor shift the number of the bad one.
// The first entry lies in a hole, and the second leaves its allocation.
CASE(two_faulty_entries) {
  Scene scene;
  const Copies copies{{on_device(scene.blocks("#.") + kGranule), on_host(scene.pinned(kEntry)), {kEntry}},
                      {on_device(scene.device(1000)), on_host(scene.pinned(kEntry)), {kEntry}}};
  conclude(scene, copies, send_batch(kOldAbi, copies, scene.stream));
}

CASE(bad_entry_after_a_repairable_one) {
  Scene scene;
  Copies copies{upload_across_registrations(scene, true), upload(scene, kEntry)};
  copies[1].to = on_device(scene.device(1000));
  conclude(scene, copies, send_batch(kOldAbi, copies, nullptr));
}

// The twin's batch has read its source when it returns, so the download needs no order.
CASE_AND_TWIN(download_into_the_source) {
  const Pair pair(faulty);
  const Address staging = address_of(pinned(7));
  if (faulty) hold(pair.first);
  OK(send_batch(kNewAbi, {{on_device(pair.out), on_host(staging), {kBuffer}}}, pair.first,
                faulty ? CU_MEMCPY_SRC_ACCESS_ORDER_STREAM : CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL));
  hold(pair.first);
  const CUresult result = cuMemcpyDtoHAsync(pointer(staging), pair.buffer, kBuffer, pair.second);
  pair.overtake(pair.second);
  memguard::test::conclude(result, contents(pair.out) == Bytes(kBuffer, 7));
}

// CUDA 13.2 has single copies that take a batch's attributes.
CASE_AND_TWIN(with_attributes) {
  Scene scene;
  scene.gated(upload_across_registrations(scene, faulty), [](const Copy& copy, CUstream stream) {
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    return call("cuMemcpyWithAttributesAsync", 13020, copy.to.base, copy.from.base, copy.extent.width,
                &attributes, stream);
  });
}

CASE_AND_TWIN(slices_with_attributes) {
  Scene scene;
  scene.gated(slices(scene, faulty ? "#.#" : "###"), [](const Copy& copy, CUstream stream) {
    CUDA_MEMCPY3D_BATCH_OP entry = describe_entry(copy);
    return call("cuMemcpy3DWithAttributesAsync", 13020, &entry, 0ULL, stream);
  });
}
