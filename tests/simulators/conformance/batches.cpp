// Batch copies, in the ABIs of CUDA 12.8 and 13.
#include "tests/simulators/conformance/scene.h"
#include "tests/simulators/cuda/batch_abi.h"

namespace memguard::conformance {

namespace {

using sim::SourceOrder;

struct Batch {
  CUresult run_v1(CUstream on) {
    using Call = CUresult (*)(Address*, Address*, size_t*, size_t, void*, size_t*, size_t, size_t*, CUstream);
    failed = 99;
    return reinterpret_cast<Call>(entry_point("cuMemcpyBatchAsync", 12080))(
        to.data(), from.data(), sizes.data(), to.size(), &attributes, &start, attribute_count, &failed, on);
  }

  CUresult run(CUstream on, cuuint64_t flags = 0) {
    using Call = CUresult (*)(Address*, Address*, size_t*, size_t, void*, size_t*, size_t, CUstream);
    int version = 0;
    need(cuDriverGetVersion(&version));
    if (version < 13000) skip("the driver is too old");
    return reinterpret_cast<Call>(entry_point("cuMemcpyBatchAsync", 13000, flags))(
        to.data(), from.data(), sizes.data(), to.size(), &attributes, &start, attribute_count, on);
  }

  std::vector<Address> to{plain(64), plain(64)};
  std::vector<Address> from{pinned(64, 1), pinned(64, 2)};
  std::vector<size_t> sizes{64, 64};
  sim::CopyAttributes attributes{SourceOrder::kStream};
  size_t start = 0;
  size_t attribute_count = 1;
  size_t failed = 0;
};

sim::BatchOp two_rows(Address to, Address from, size_t from_pitch) {
  sim::BatchOp op{.width = 1, .height = 2, .depth = 1, .order = SourceOrder::kStream};
  op.src.type = op.dst.type = sim::OperandType::kPointer;
  op.src.pointer = {from, from_pitch};
  op.dst.pointer = {to};
  return op;
}

CUresult run_3d(sim::BatchOp* ops, size_t count, CUstream on, size_t* failed) {
  using Call = CUresult (*)(size_t, void*, size_t*, unsigned long long, CUstream);
  return reinterpret_cast<Call>(entry_point("cuMemcpy3DBatchAsync", 12080))(count, ops, failed, 0, on);
}

CUresult rows_in_a_batch(Address to, Address from, size_t from_pitch, CUstream on, size_t* failed) {
  sim::BatchOp op = two_rows(to, from, from_pitch);
  return run_3d(&op, 1, on, failed);
}

}  // namespace

CHECK(batch_streams) {
  Batch batch;
  EXPECT(batch.run_v1(nullptr), 1);
  EXPECT(batch.failed, 99);
  EXPECT(batch.run(nullptr), 1);
  EXPECT(batch.run(CU_STREAM_LEGACY), 1);
  EXPECT(batch.run(CU_STREAM_LEGACY, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM), 1);
  OK(batch.run(CU_STREAM_PER_THREAD));
  EXPECT(batch.run(nullptr, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM), 1);
  OK(batch.run_v1(stream(CU_STREAM_DEFAULT)));
  EXPECT(static_cast<long long>(batch.failed), -1);
  OK(cuCtxSynchronize());
  EXPECT(byte_at(batch.to[0]) * 10 + byte_at(batch.to[1]), 12);
}

CHECK(batch_under_capture) {
  Batch batch;
  OK(batch.run(stream()));
  CUstream on = stream();
  size_t failed = 0;
  begin_capture(on);
  EXPECT(batch.run(on), 900);
  EXPECT(batch.run_v1(on), 900);
  EXPECT(static_cast<long long>(batch.failed), -1);
  EXPECT(rows_in_a_batch(batch.to[0], batch.to[1], 8, on, &failed), 900);
  EXPECT(nodes(end_capture(on)).size(), 0);
}

CHECK(batch_with_a_bad_entry) {
  CUstream on = stream();
  Batch batch;
  batch.sizes[1] = 65;
  EXPECT(batch.run_v1(on), 1);
  EXPECT(static_cast<long long>(batch.failed), 1);
  EXPECT(batch.run(on), 1);
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(batch.to[0]), 1);
  about("it leaves a registration");
  batch.sizes[1] = 64;
  batch.from[1] = registered(2 * kPage, kPage) + kPage - 32;
  EXPECT(batch.run_v1(on), 1);
  EXPECT(static_cast<long long>(batch.failed), 1);
  about("it runs into a hole");
  batch.from[1] = blocks("#.") + kG - 32;
  EXPECT(batch.run(on), 1);
  about("null");
  batch.from[1] = 0;
  EXPECT(batch.run(on), 1);
  about("null and empty");
  batch.sizes[1] = 0;
  EXPECT(batch.run(on), 1);
  about("empty");
  batch.from[1] = batch.from[0];
  EXPECT(batch.run_v1(on), 1);
  EXPECT(static_cast<long long>(batch.failed), 1);
}

CHECK(entries_around_a_bad_one) {
  CUstream on = stream();
  const Address source = plain(64, 3);
  for (const size_t bad_size : {65, 0}) {
    about("size " + std::to_string(bad_size));
    Batch batch;
    batch.to = {plain(64), plain(64), plain(64), plain(64)};
    batch.from = {source, pinned(64, 4), source, source};
    batch.sizes = {64, 64, bad_size, 64};
    EXPECT(batch.run(on), 1);
    OK(cuStreamSynchronize(on));
    EXPECT(byte_at(batch.to[0]) * 100 + byte_at(batch.to[1]) * 10 + byte_at(batch.to[3]), 340);
  }
  about("3D");
  const Address to = plain(4);
  sim::BatchOp ops[] = {two_rows(to, source, 8), two_rows(to + 2, blocks("#.#"), 2 * kG)};
  size_t failed = 99;
  EXPECT(run_3d(ops, 2, on, &failed), 1);
  EXPECT(static_cast<long long>(failed), -1);
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(to), 3);
  ops[1] = two_rows(to + 3, source, 8);
  EXPECT(run_3d(ops, 2, on, &failed), 1);
  EXPECT(static_cast<long long>(failed), -1);
}

CHECK(batch_attributes) {
  CUstream on = stream();
  Batch batch;
  batch.attributes.order = SourceOrder::kInvalid;
  EXPECT(batch.run_v1(on), 1);
  EXPECT(static_cast<long long>(batch.failed), -1);
  batch.attributes.order = SourceOrder::kAny;
  OK(batch.run(on));
  batch.start = 1;
  EXPECT(batch.run(on), 1);
  batch.start = batch.attribute_count = 0;
  EXPECT(batch.run(on), 1);
  batch.attribute_count = 1;
  batch.to.clear();
  EXPECT(batch.run(on), 1);
}

CHECK(batch_sources) {
  CUstream on = stream();
  Batch batch;
  batch.from = {pageable(64, 3), pinned(64, 4)};
  batch.attributes.order = SourceOrder::kDuringCall;
  OK(batch.run(on));
  host(batch.from[0])[0] = host(batch.from[1])[0] = 0;
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(batch.to[0]) * 10 + byte_at(batch.to[1]), 34);
  WAITS(on, batch.run(on), true);
  about("overlap");
  batch.attributes.order = SourceOrder::kStream;
  batch.from = {batch.to[0] + 8, batch.to[0]};
  batch.sizes = {32, 32};
  EXPECT(batch.run(on), 0);
}

CHECK(batch_of_rows) {
  CUstream on = stream();
  const Address to = plain(2);
  const Address from = blocks("##.#");
  size_t failed = 99;
  EXPECT(rows_in_a_batch(to, from, kG, nullptr, &failed), 1);
  EXPECT(rows_in_a_batch(to, from + kG, 2 * kG, on, &failed), 1);
  EXPECT(static_cast<long long>(failed), -1);
  OK(rows_in_a_batch(to, from, kG, on, &failed));
  OK(cuStreamSynchronize(on));
  EXPECT(read(to, 2) == Bytes({1, 2}), true);
}

}  // namespace memguard::conformance
