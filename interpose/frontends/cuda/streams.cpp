// The entry points that make, order and wait for streams and events.
#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/repair/scratch.h"

namespace memguard::cuda {
namespace {

using Streams = StreamCalls<CUstream, CUevent>;
using Effect = StreamCall::Effect;

Status create_green_stream(const Route& call, CUstream* stream, void* context, unsigned flags, int priority) {
  StreamCall order(call);
  return order.stream_made(
      call(stream, context, flags, priority), [&] { return address_of(*stream); }, false);
}

// Having waited for the whole context, this call may as well free memory.
template <class... Context>
Status synchronize_context(const Route& call, Context... context) {
  const Status status = Streams::await_context(call, context...);
  if (status != 0 || !ScratchPool::has_surplus()) return status;
  if (const Scope scope; scope) {
    Runtime& runtime = *scope.thread().runtime;
    shielded(runtime, [&] {
      Backend& backend = call.library->backend(runtime);
      const Handle named = (address_of(context) | ... | 0);
      ScratchPool::of(runtime, backend).give_back(named != 0 ? named : backend.questions.current_context());
    });
  }
  return 0;
}

}  // namespace

CUDA_ENTRY(cuStreamCreate, Streams::create_stream<>);
CUDA_ENTRY(cuStreamCreateWithPriority, Streams::create_stream<int>);
CUDA_NEWER_ENTRY(cuGreenCtxStreamCreate, create_green_stream);
CUDA_ENTRIES(cuStreamDestroy, _v2, Streams::destroy_stream);
CUDA_ENTRY(cuEventCreate, Streams::create_event);
CUDA_ENTRY(cuIpcOpenEventHandle, Streams::open_event<CUipcEventHandle>);
CUDA_ENTRIES(cuEventDestroy, _v2, Streams::destroy_event);
CUDA_ENTRIES(cuEventRecord, _ptsz, Streams::record<>);
CUDA_ENTRIES(cuEventRecordWithFlags, _ptsz, Streams::record<unsigned>);
CUDA_ENTRIES(cuStreamWaitEvent, _ptsz, Streams::wait_for_event);
CUDA_ENTRIES(cuLaunchHostFunc, _ptsz, Streams::host_function<>);
CUDA_NEWER_ENTRIES(cuLaunchHostFunc_v2, _ptsz, Streams::host_function<unsigned>);
CUDA_ENTRIES(cuStreamAddCallback, _ptsz, Streams::callback<CUresult>);

CUDA_ENTRY(cuCtxSynchronize, synchronize_context<>);
CUDA_NEWER_ENTRY(cuCtxSynchronize_v2, synchronize_context<CUcontext>);
CUDA_ENTRIES(cuStreamSynchronize, _ptsz, Streams::await_stream);
CUDA_ENTRIES(cuStreamQuery, _ptsz, Streams::await_stream);
CUDA_ENTRY(cuEventSynchronize, Streams::await_event);
CUDA_ENTRY(cuEventQuery, Streams::await_event);
CUDA_NEWER_ENTRIES(cuEventElapsedTime, _v2, Streams::elapsed_time);

// The CPU's stores to device memory are sent before any wrapped call, which a capture would forbid later.
CUDA_ENTRIES(cuStreamBeginCapture, _ptsz, Streams::Any<decltype(::cuStreamBeginCapture)>::begin_capture);
CUDA_ENTRIES(cuStreamBeginCapture_v2, _ptsz,
             Streams::Any<decltype(::cuStreamBeginCapture_v2)>::begin_capture);
CUDA_NEWER_ENTRIES(
    cuStreamBeginCaptureToGraph, _ptsz,
    Streams::Any<CUresult(CUstream, CUgraph, const CUgraphNode*, const void*, size_t, int)>::begin_capture);
CUDA_NEWER_ENTRIES(cuStreamBeginRecaptureToGraph, _ptsz,
                   Streams::Any<CUresult(CUstream, int, CUgraph, void*, void*)>::begin_capture);
CUDA_NEWER_ENTRIES(cuStreamBeginCaptureToCig, _ptsz, Streams::Any<CUresult(CUstream, void*)>::begin_capture);
CUDA_ENTRIES(cuStreamEndCapture, _ptsz, Streams::end_capture<CUgraph>);
CUDA_NEWER_ENTRIES(cuStreamEndCaptureToCig, _ptsz, Streams::end_capture<>);

#define QUEUE(symbol, effect) \
  CUDA_ENTRIES(symbol, _ptsz, Streams::Any<decltype(::symbol)>::queue<Effect::effect>)
QUEUE(cuStreamWriteValue32, signals);
QUEUE(cuStreamWriteValue32_v2, signals);
QUEUE(cuStreamWriteValue64, signals);
QUEUE(cuStreamWriteValue64_v2, signals);
QUEUE(cuSignalExternalSemaphoresAsync, signals);
QUEUE(cuStreamWaitValue32, waits_unseen);
QUEUE(cuStreamWaitValue32_v2, waits_unseen);
QUEUE(cuStreamWaitValue64, waits_unseen);
QUEUE(cuStreamWaitValue64_v2, waits_unseen);
QUEUE(cuStreamBatchMemOp, waits_unseen);
QUEUE(cuStreamBatchMemOp_v2, waits_unseen);
QUEUE(cuWaitExternalSemaphoresAsync, waits_unseen);
// In the legacy stream even these order the blocking streams.
QUEUE(cuMemPrefetchAsync, none);
QUEUE(cuStreamAttachMemAsync, none);
QUEUE(cuGraphUpload, none);
CUDA_NEWER_ENTRIES(
    cuMemPrefetchAsync_v2, _ptsz,
    Streams::Any<CUresult(CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream)>::queue<Effect::none>);

// Events of whole contexts.
using OfContext = Streams::Any<CUresult(void*, CUevent)>;
CUDA_NEWER_ENTRY(cuCtxRecordEvent, OfContext::forget_event);
CUDA_NEWER_ENTRY(cuGreenCtxRecordEvent, OfContext::forget_event);
CUDA_NEWER_ENTRY(cuCtxWaitEvent, OfContext::lose_order);
CUDA_NEWER_ENTRY(cuGreenCtxWaitEvent, OfContext::lose_order);

}  // namespace memguard::cuda
