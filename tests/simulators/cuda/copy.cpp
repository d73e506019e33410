// The cuMemcpy and cuMemset calls. Each describes its Work; Calls makes entry points of that.
#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/transfer.h"

namespace memguard::sim {
namespace {

// A pageable source of this size or more is not staged: the call waits for its stream instead.
constexpr size_t kStagingLimit = size_t{16} << 20;
// A blocking upload from a larger pageable source returns once that is staged, and before it has landed.
constexpr size_t kLargestPromptUpload = size_t{64} << 10;

bool returns_when_done(const Transfer& transfer, bool blocking, Context& context) {
  if (transfer.writes_pageable() || (transfer.reads_host() && transfer.writes_host())) return true;
  if (transfer.reads_pageable() && transfer.bytes() >= kStagingLimit) return true;
  if (!blocking) return false;
  if (transfer.has_sync_memops() || (context.owner().flags & CU_CTX_SYNC_MEMOPS) != 0) return true;
  if (transfer.reads_pageable()) return transfer.bytes() <= kLargestPromptUpload;
  return transfer.reads_host() || transfer.writes_host();
}

/// The other contexts whose legacy streams a copy is ordered with, before and after.
std::vector<Context*> joined_contexts(const Work& work, const Transfer& transfer, Stream& stream,
                                      bool blocking) {
  const bool peer = !work.contexts.empty();
  if (work.params.type != CU_GRAPH_NODE_TYPE_MEMCPY ||
      !(blocking || (peer && stream.kind == StreamKind::kLegacy)))
    return {};
  std::vector<Context*> contexts = peer ? work.contexts : transfer.contexts();
  std::erase_if(contexts, [&](Context* other) {
    return other == nullptr || &other->owner() == &stream.context->owner();
  });
  return contexts;
}

/// Whether nothing but the rule of the legacy stream holds back a small upload.
bool reads_early(const Work& work, const Transfer& transfer, Stream& stream) {
  const bool small_and_linear = transfer.bytes() <= kLargestPromptUpload &&
                                transfer.bytes() == work.params.memcpy.copyParams.WidthInBytes;
  return switches().early_reads && transfer.reads_host() && small_and_linear && stream.queue.empty() &&
         !implicit_predecessors(stream).empty();
}

void start(const Work& work, CUstream handle, bool blocking) {
  const auto stream = stream_of(handle);
  trace_geometry(work);
  if (blocking || !work.contexts.empty()) forbid_capture(*stream);
  const bool captured = captures(*stream);
  const Checks under_capture = work.params.type == CU_GRAPH_NODE_TYPE_MEMSET ? Checks::kShape : Checks::kNode;
  Transfer transfer(work, *stream->context, captured ? under_capture : Checks::kCall);
  if (transfer.empty()) return;
  if (captured) return capture_node(*stream, work);

  const std::vector<Context*> joined = joined_contexts(work, transfer, *stream, blocking);
  for (const Context* other : joined) enqueue(*stream, {}, backlog(*other->legacy));
  const bool waits = returns_when_done(transfer, blocking, *stream->context);
  const bool staged = !waits && (transfer.reads_pageable() || reads_early(work, transfer, *stream));
  if (staged && blocking) {
    enqueue(*stream, {});
    wait_for(stream->tail());
  }
  if (staged) transfer.stage_source();
  enqueue(*stream, std::move(transfer).task());
  for (const Context* other : joined) enqueue(*other->legacy, {}, {stream->tail()});
  if (waits) return wait_for(stream->tail());
  if (blocking && !staged) {
    // Within a device even these do not block, but programs count on their being over very soon.
    advance(stream->tail());
    usable(*stream->context);
  }
}

template <auto kDescribe>
struct Calls;

template <class... Args, Work (*kDescribe)(Args...)>
struct Calls<kDescribe> {
  static void blocking(Args... args) { start(kDescribe(args...), nullptr, true); }
  static void async(Args... args, CUstream stream) { start(kDescribe(args...), stream, false); }
};

Endpoint host(const void* pointer) { return {CU_MEMORYTYPE_HOST, address_of(pointer)}; }
Endpoint device(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
Endpoint unified(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }
Endpoint array(CUarray handle, size_t offset) { return {CU_MEMORYTYPE_ARRAY, 0, handle, offset}; }

Work any_to_any(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy_work(unified(to), unified(from), {size});
}
Work h_to_d(CUdeviceptr to, const void* from, size_t size) {
  return copy_work(device(to), host(from), {size});
}
Work d_to_h(void* to, CUdeviceptr from, size_t size) { return copy_work(host(to), device(from), {size}); }
Work d_to_d(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy_work(device(to), device(from), {size});
}

Work h_to_a(CUarray to, size_t offset, const void* from, size_t size) {
  return copy_work(array(to, offset), host(from), {size});
}

Work d_to_a(CUarray to, size_t offset, CUdeviceptr from, size_t size) {
  return copy_work(array(to, offset), device(from), {size});
}

Work a_to_h(void* to, CUarray from, size_t offset, size_t size) {
  return copy_work(host(to), array(from, offset), {size});
}

Work a_to_d(CUdeviceptr to, CUarray from, size_t offset, size_t size) {
  return copy_work(device(to), array(from, offset), {size});
}

Work a_to_a(CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size) {
  return copy_work(array(to, to_offset), array(from, from_offset), {size});
}

Work between_contexts(Work work, CUcontext to, CUcontext from) {
  work.contexts = {&context_or_current(to), &context_or_current(from)};
  return work;
}

Work peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
  return between_contexts(d_to_d(to, from, size), to_context, from_context);
}

Work copy_2d(const CUDA_MEMCPY2D* copy) {
  const CUDA_MEMCPY2D& c = at(copy);
  // clang-format off
  return copy_work({
      c.srcXInBytes, c.srcY, 0, 0, c.srcMemoryType, c.srcHost, c.srcDevice, c.srcArray, nullptr, c.srcPitch, 0,
      c.dstXInBytes, c.dstY, 0, 0, c.dstMemoryType, c.dstHost, c.dstDevice, c.dstArray, nullptr, c.dstPitch, 0,
      c.WidthInBytes, c.Height, 1});
  // clang-format on
}

Work copy_3d(const CUDA_MEMCPY3D* copy) { return copy_work(at(copy)); }

// The peer struct has its contexts where the plain one has reserved fields.
Work peer_3d(const CUDA_MEMCPY3D_PEER* copy) {
  auto plain = __builtin_bit_cast(CUDA_MEMCPY3D, at(copy));
  plain.reserved0 = plain.reserved1 = nullptr;
  return between_contexts(copy_work(plain), copy->dstContext, copy->srcContext);
}

template <class Element>
Work fill_2d(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height) {
  return fill_work({to, pitch, value, sizeof(Element), width, height});
}

template <class Element>
Work fill(CUdeviceptr to, Element value, size_t count) {
  return fill_2d(to, 0, value, count, 1);
}

// The 32-bit ABI cannot serve a context made by any later call.
void h_to_d_32(unsigned, const void*, unsigned) { fail(CUDA_ERROR_INVALID_CONTEXT); }

}  // namespace

// These use the name only with # and ##, or cuda.h's macros would rename it on the way.
#define COPY_TWINS(id, name, symbol, twin, version, function)          \
  CUDASIM_EXPORT(id##_plain, name, symbol, version, kPlain, function); \
  CUDASIM_EXPORT(id##_twin, name, symbol twin, version, kPerThread, function)
#define BLOCKING(name, suffix, version, describe) \
  COPY_TWINS(_##name, #name, #name #suffix, "_ptds", version, Calls<describe>::blocking)
#define WITH_ASYNC(name, suffix, async_suffix, version, describe)                          \
  COPY_TWINS(_##name, #name, #name #suffix, "_ptds", version, Calls<describe>::blocking);  \
  COPY_TWINS(_##name##Async, #name "Async", #name "Async" #async_suffix, "_ptsz", version, \
             Calls<describe>::async)

WITH_ASYNC(cuMemcpy, , , 4000, any_to_any);
WITH_ASYNC(cuMemcpyHtoD, _v2, _v2, 3020, h_to_d);
WITH_ASYNC(cuMemcpyDtoH, _v2, _v2, 3020, d_to_h);
WITH_ASYNC(cuMemcpyDtoD, _v2, _v2, 3020, d_to_d);
WITH_ASYNC(cuMemcpyHtoA, _v2, _v2, 3020, h_to_a);
WITH_ASYNC(cuMemcpyAtoH, _v2, _v2, 3020, a_to_h);
BLOCKING(cuMemcpyDtoA, _v2, 3020, d_to_a);
BLOCKING(cuMemcpyAtoD, _v2, 3020, a_to_d);
BLOCKING(cuMemcpyAtoA, _v2, 3020, a_to_a);
WITH_ASYNC(cuMemcpyPeer, , , 4000, peer);
WITH_ASYNC(cuMemcpy2D, _v2, _v2, 3020, copy_2d);
BLOCKING(cuMemcpy2DUnaligned, _v2, 3020, copy_2d);
WITH_ASYNC(cuMemcpy3D, _v2, _v2, 3020, copy_3d);
WITH_ASYNC(cuMemcpy3DPeer, , , 4000, peer_3d);
WITH_ASYNC(cuMemsetD8, _v2, , 3020, fill<uint8_t>);
WITH_ASYNC(cuMemsetD16, _v2, , 3020, fill<uint16_t>);
WITH_ASYNC(cuMemsetD32, _v2, , 3020, fill<uint32_t>);
WITH_ASYNC(cuMemsetD2D8, _v2, , 3020, fill_2d<uint8_t>);
WITH_ASYNC(cuMemsetD2D16, _v2, , 3020, fill_2d<uint16_t>);
WITH_ASYNC(cuMemsetD2D32, _v2, , 3020, fill_2d<uint32_t>);
ENTRY(cuMemcpyHtoD, , 2000, h_to_d_32);

}  // namespace memguard::sim
