// Events, in streams and in captures.
#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {
namespace {

void create(CUevent* out, unsigned flags) {
  Context& context = current_context().owner();
  require(out != nullptr &&
          flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
  *out = Events::add(std::make_shared<Event>(Event{.context = &context, .flags = flags}));
}

Event& event_of(CUevent handle) {
  Event& event = *Events::get(handle);
  require(event.context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return event;
}

/// An event can be recorded only in its own context, for which green contexts count as their primary one.
Event& event_to_record(CUevent handle, Context& context) {
  Event& event = event_of(handle);
  require(event.context == &context.owner(), CUDA_ERROR_INVALID_HANDLE);
  return event;
}

void destroy(CUevent handle) {
  event_of(handle);
  Events::remove(handle);
}

void record_with_flags(CUevent handle, CUstream stream_handle, unsigned flags) {
  const auto stream = stream_of(stream_handle);
  Event& event = event_to_record(handle, *stream->context);
  if (!captures(*stream)) {
    require(flags == 0, CUDA_ERROR_ILLEGAL_STATE);
    return enqueue_record(*stream, event);
  }
  if (flags == CU_EVENT_RECORD_EXTERNAL) {
    Work work(CU_GRAPH_NODE_TYPE_EVENT_RECORD);
    work.params.eventRecord.event = handle;
    return capture_node(*stream, work);
  }
  event.capture = stream->capture;
  event.frontier = stream->frontier;
}

void record(CUevent handle, CUstream stream) { record_with_flags(handle, stream, 0); }

void stream_wait(CUstream stream_handle, CUevent handle, unsigned flags) {
  const auto stream = stream_of(stream_handle);
  const Event& event = event_of(handle);
  const bool captured = captures(*stream);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    require(captured, CUDA_ERROR_ILLEGAL_STATE);
    Work work(CU_GRAPH_NODE_TYPE_WAIT_EVENT);
    work.params.eventWait.event = handle;
    return capture_node(*stream, work);
  }
  require(flags == 0);
  if (event.capture) return join_capture(*stream, event);
  if (!captured) return enqueue(*stream, {}, {event.point});
  if (event.point.stream) invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}

Point point_of(CUevent handle) {
  const Event& event = *Events::get(handle);
  usable(*event.context);
  if (event.capture) {
    require(event.capture->origin != nullptr);
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  }
  unsafe_during_capture();
  return event.point;
}

void synchronize(CUevent handle) { wait_for(point_of(handle)); }
void query(CUevent handle) { poll({point_of(handle)}); }

double time_of(CUevent handle) {
  const Event& event = *Events::get(handle);
  require(event.milliseconds && (event.flags & CU_EVENT_DISABLE_TIMING) == 0, CUDA_ERROR_INVALID_HANDLE);
  query(handle);
  return *event.milliseconds;
}

void elapsed_time(float* out, CUevent start, CUevent end) {
  const double started = time_of(start);
  at(out) = static_cast<float>(time_of(end) - started);
}

void context_record(CUcontext context, CUevent event) { record_context(context_or_current(context), event); }
void context_wait(CUcontext context, CUevent event) { hold_context(context_or_current(context), event); }

}  // namespace

void record_context(Context& context, CUevent event) {
  forbid_captures_in(context);
  enqueue_record(*new_stream(context, StreamKind::kNonBlocking), event_to_record(event, context),
                 busy_tails(&context));
}

void hold_context(Context& context, CUevent handle) {
  const Event& event = event_of(handle);
  if (event.capture && event.capture->origin != nullptr) invalidate(*event.capture);
  forbid_captures_in(context);
  context.awaited.push_back(event.point);
}

ENTRY(cuEventCreate, , 2000, create);
ENTRY(cuEventDestroy, , 2000, destroy);
ENTRY(cuEventDestroy, _v2, 4000, destroy);
TWINS(cuEventRecord, , _ptsz, 2000, record);
TWINS(cuEventRecordWithFlags, , _ptsz, 11010, record_with_flags);
TWINS(cuStreamWaitEvent, , _ptsz, 3020, stream_wait);
ENTRY(cuCtxRecordEvent, , 12050, context_record);
ENTRY(cuCtxWaitEvent, , 12050, context_wait);
ENTRY(cuEventSynchronize, , 2000, synchronize);
ENTRY(cuEventQuery, , 2000, query);
ENTRY(cuEventElapsedTime, , 2000, elapsed_time);
ENTRY(cuEventElapsedTime, _v2, 12080, elapsed_time);

}  // namespace memguard::sim
