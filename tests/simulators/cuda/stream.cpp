// The stream calls, and the small operations that a stream can hold.
#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/memory.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {
namespace {

void create_with_priority(CUstream* out, unsigned flags, int priority) {
  Context& context = current_context();
  require(out != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  *out = add_stream(context, flags, priority);
}

void create(CUstream* out, unsigned flags) { create_with_priority(out, flags, 0); }

void destroy(CUstream handle) {
  const auto stream = Streams::get(handle);
  require(stream->context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  leave_capture(*stream);
  Streams::remove(handle);
}

/// For the calls that a capture forbids of its own streams.
std::shared_ptr<Stream> uncaptured_stream(CUstream handle) {
  auto stream = stream_of(handle);
  forbid_capture(*stream);
  return stream;
}

/// What a wait or a query is about. A capture forbids these of other streams too.
std::vector<Point> awaited_work(CUstream handle) {
  const auto stream = uncaptured_stream(handle);
  unsafe_during_capture();
  return backlog(*stream);
}

void get_priority(CUstream handle, int* out) { at(out) = stream_of(handle)->priority; }
void get_id(CUstream handle, unsigned long long* out) { at(out) = uncaptured_stream(handle)->id; }
void get_device(CUstream handle, CUdevice* out) { at(out) = stream_of(handle)->context->device; }
void get_context(CUstream handle, CUcontext* out) { at(out) = Contexts::of(*stream_of(handle)->context); }

void get_context_v2(CUstream handle, CUcontext* out, CUgreenCtx* green_context) {
  Context& context = *stream_of(handle)->context;
  at(out) = Contexts::of(context.owner());
  set_optional(green_context, context.green_handle);
}

void get_flags(CUstream handle, unsigned* out) {
  at(out) = uncaptured_stream(handle)->kind == StreamKind::kNonBlocking ? CU_STREAM_NON_BLOCKING
                                                                        : CU_STREAM_DEFAULT;
}

void synchronize(CUstream handle) {
  for (const Point& point : awaited_work(handle)) wait_for(point);
}

void query(CUstream handle) { poll(awaited_work(handle)); }

void launch_host_function(CUstream handle, CUhostFn function, void* data) {
  Work work(CU_GRAPH_NODE_TYPE_HOST);
  work.params.host = {function, data};
  submit(*stream_of(handle), work);
}

// The mode says whether the driver's thread sleeps or spins until the function may run.
void launch_host_function_v2(CUstream handle, CUhostFn function, void* data, unsigned mode) {
  require(mode <= 1);
  launch_host_function(handle, function, data);
}

void add_callback(CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  const auto stream = stream_of(handle);
  require(callback != nullptr && flags == 0);
  forbid_capture(*stream);
  enqueue(*stream, host_task([=] { callback(handle, CUDA_SUCCESS, data); }));
}

void batch_memory_operations(CUstream handle, unsigned count, CUstreamBatchMemOpParams* list,
                             unsigned flags) {
  require(list != nullptr && count > 0 && flags == 0);
  Work work(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
  work.memory_operations.assign(list, list + count);
  submit(*stream_of(handle), work);
}

// Waits and writes have one layout, and a 32-bit value is the low half of a 64-bit one.
template <class Word, CUstreamBatchMemOpType kOperation>
void on_word(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  CUstreamBatchMemOpParams operation{};
  operation.waitValue.operation = kOperation;
  operation.waitValue.address = address;
  operation.waitValue.value64 = value;
  operation.waitValue.flags = flags;
  batch_memory_operations(handle, 1, &operation, 0);
}

constexpr auto& kWait32 = on_word<cuuint32_t, CU_STREAM_MEM_OP_WAIT_VALUE_32>;
constexpr auto& kWait64 = on_word<cuuint64_t, CU_STREAM_MEM_OP_WAIT_VALUE_64>;
constexpr auto& kWrite32 = on_word<cuuint32_t, CU_STREAM_MEM_OP_WRITE_VALUE_32>;
constexpr auto& kWrite64 = on_word<cuuint64_t, CU_STREAM_MEM_OP_WRITE_VALUE_64>;

}  // namespace

ENTRY(cuStreamCreate, , 2000, create);
ENTRY(cuStreamCreateWithPriority, , 5050, create_with_priority);
ENTRY(cuStreamDestroy, , 2000, destroy);
ENTRY(cuStreamDestroy, _v2, 4000, destroy);
TWINS(cuStreamGetPriority, , _ptsz, 5050, get_priority);
TWINS(cuStreamGetFlags, , _ptsz, 5050, get_flags);
TWINS(cuStreamGetId, , _ptsz, 12000, get_id);
TWINS(cuStreamGetDevice, , _ptsz, 12080, get_device);
TWINS(cuStreamGetCtx, , _ptsz, 9020, get_context);
TWINS(cuStreamGetCtx, _v2, _ptsz, 12050, get_context_v2);
TWINS(cuStreamSynchronize, , _ptsz, 2000, synchronize);
TWINS(cuStreamQuery, , _ptsz, 2000, query);
TWINS(cuLaunchHostFunc, , _ptsz, 10000, launch_host_function);
TWINS(cuLaunchHostFunc, _v2, _ptsz, 13010, launch_host_function_v2);
TWINS(cuStreamAddCallback, , _ptsz, 5000, add_callback);
TWINS(cuStreamBatchMemOp, , _ptsz, 8000, batch_memory_operations);
TWINS(cuStreamBatchMemOp, _v2, _ptsz, 11070, batch_memory_operations);
TWINS(cuStreamWaitValue32, , _ptsz, 8000, kWait32);
TWINS(cuStreamWaitValue32, _v2, _ptsz, 11070, kWait32);
TWINS(cuStreamWaitValue64, , _ptsz, 9000, kWait64);
TWINS(cuStreamWaitValue64, _v2, _ptsz, 11070, kWait64);
TWINS(cuStreamWriteValue32, , _ptsz, 8000, kWrite32);
TWINS(cuStreamWriteValue32, _v2, _ptsz, 11070, kWrite32);
TWINS(cuStreamWriteValue64, , _ptsz, 9000, kWrite64);
TWINS(cuStreamWriteValue64, _v2, _ptsz, 11070, kWrite64);

}  // namespace memguard::sim
