// Events, in streams and in captures.
#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {
namespace {

void create(CUevent* out, unsigned flags) {
  Context& context = current_context();
  require(out != nullptr &&
          flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
  *out = Events::add(std::make_shared<Event>(Event{.context = &context, .flags = flags}));
}

void destroy(CUevent handle) { Events::remove(handle); }

void record_with_flags(CUevent handle, CUstream stream_handle, unsigned flags) {
  const auto stream = stream_of(stream_handle);
  Event& event = *Events::get(handle);
  require(event.context == stream->context, CUDA_ERROR_INVALID_HANDLE);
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
  const Event& event = *Events::get(handle);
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
void query(CUevent handle) { poll(point_of(handle)); }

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

}  // namespace

ENTRY(cuEventCreate, , 2000, create);
ENTRY(cuEventDestroy, , 2000, destroy);
ENTRY(cuEventDestroy, _v2, 4000, destroy);
TWINS(cuEventRecord, , _ptsz, 2000, record);
TWINS(cuEventRecordWithFlags, , _ptsz, 11010, record_with_flags);
TWINS(cuStreamWaitEvent, , _ptsz, 3020, stream_wait);
ENTRY(cuEventSynchronize, , 2000, synchronize);
ENTRY(cuEventQuery, , 2000, query);
ENTRY(cuEventElapsedTime, , 2000, elapsed_time);
ENTRY(cuEventElapsedTime, _v2, 12080, elapsed_time);

}  // namespace memguard::sim
