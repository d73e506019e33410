#include "tests/simulators/cuda/queue.h"

#include <algorithm>
#include <chrono>

#include "tests/simulators/cuda/switches.h"

namespace memguard::sim {
namespace {

/// The streams that have queued work, by id. It also keeps a destroyed stream until that has run.
using BusyStreams = std::map<unsigned long long, std::shared_ptr<Stream>>;

Progress run_front(Stream& stream) {
  const Stream::Operation& operation = stream.queue.front();
  CUresult& sticky = stream.context->owner().sticky;
  if (sticky != CUDA_SUCCESS) return Progress::kDone;
  for (const Point& earlier : operation.after) {
    if (const Progress progress = advance(earlier); progress != Progress::kDone) return progress;
  }
  if (!operation.task || sticky != CUDA_SUCCESS) return Progress::kDone;
  try {
    return operation.task();
  } catch (const Failure& fault) {
    sticky = fault.code;
    return Progress::kDone;
  }
}

Progress advance_with_help(const Point& point) {
  const Progress progress = advance(point);
  if (progress != Progress::kBlocked) return progress;
  for (const Point& tail : busy_tails()) advance(tail);
  return advance(point);
}

void finish(const Point& point) {
  for (unsigned attempt = 0; advance_with_help(point) != Progress::kDone; ++attempt) pause_unlocked(attempt);
}

std::shared_ptr<Stream> per_thread_stream() {
  Context& context = current_context();
  require(context.parent == nullptr, CUDA_ERROR_INVALID_HANDLE);
  std::shared_ptr<Stream>& stream = this_thread().streams[&context];
  // One older than the legacy stream is from before a reset.
  if (!stream || stream->id < context.legacy->id) stream = new_stream(context, StreamKind::kPerThread);
  return stream;
}

std::shared_ptr<Stream> named_stream(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD || (handle == nullptr && is_per_thread_call())) {
    trace("stream=per-thread");
    return per_thread_stream();
  }
  if (handle == CU_STREAM_LEGACY || handle == nullptr) {
    trace("stream=legacy");
    return current_context().legacy;
  }
  trace("stream=%p", static_cast<void*>(handle));
  return Streams::get(handle);
}

void add_blocking_tails(const Context& context, std::vector<Point>& points) {
  for (const auto& [id, other] : global<BusyStreams>()) {
    const bool blocks = other->kind == StreamKind::kBlocking || other->kind == StreamKind::kPerThread;
    if (blocks && other->context == &context) points.push_back(other->tail());
  }
}

}  // namespace

bool reached(const Point& point) { return !point.stream || point.stream->finished >= point.count; }

std::vector<Point> busy_tails(const Context* only) {
  std::vector<Point> tails;
  for (const auto& [id, stream] : global<BusyStreams>()) {
    if (only == nullptr || only->includes(*stream->context)) tails.push_back(stream->tail());
  }
  return tails;
}

std::vector<Point> backlog(Stream& stream) {
  std::vector<Point> points{stream.tail()};
  if (stream.kind == StreamKind::kLegacy) add_blocking_tails(*stream.context, points);
  return points;
}

std::shared_ptr<Stream> new_stream(Context& context, StreamKind kind) {
  static unsigned long long last_id = 0;
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->kind = kind;
  stream->id = ++last_id;
  return stream;
}

CUstream add_stream(Context& context, unsigned flags, int priority) {
  const auto stream = new_stream(context, flags != 0 ? StreamKind::kNonBlocking : StreamKind::kBlocking);
  stream->priority = std::clamp(priority, kGreatestPriority, 0);
  return Streams::add(stream);
}

std::shared_ptr<Stream> stream_of(CUstream handle) {
  std::shared_ptr<Stream> stream = named_stream(handle);
  for (unsigned attempt = 0; stream->blocked_launches > 0; ++attempt) pause_unlocked(attempt);
  usable(*stream->context);
  return stream;
}

void wait_for_room(Stream& stream) {
  if (stream.queue.size() < switches().queue_length) return;
  ++stream.blocked_launches;
  finish({stream.shared_from_this(), stream.tail().count + 1 - switches().queue_length});
  --stream.blocked_launches;
  usable(*stream.context);
}

std::vector<Point> implicit_predecessors(Stream& stream) {
  std::vector<Point> points;
  if (stream.kind == StreamKind::kLegacy) {
    add_blocking_tails(*stream.context, points);
  } else if (stream.kind != StreamKind::kNonBlocking && !stream.context->legacy->queue.empty()) {
    points.push_back(stream.context->legacy->tail());
  }
  return points;
}

void enqueue(Stream& stream, Task task, std::vector<Point> after) {
  // Running a full queue bounds memory.
  if (stream.queue.size() >= switches().queue_length) advance_with_help(stream.tail());
  for (Point& point : implicit_predecessors(stream)) after.push_back(std::move(point));
  for (Context* context : {stream.context, stream.context->parent}) {
    if (context == nullptr) continue;
    std::erase_if(context->awaited, reached);
    after.insert(after.end(), context->awaited.begin(), context->awaited.end());
  }
  if (stream.queue.empty()) global<BusyStreams>().emplace(stream.id, stream.shared_from_this());
  stream.queue.push_back({std::move(after), std::move(task)});
}

void enqueue_record(Stream& stream, Event& event, std::vector<Point> after) {
  const auto time = std::make_shared<double>();
  const auto note_time = [time] {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    *time = std::chrono::duration<double, std::milli>(now).count();
    return Progress::kDone;
  };
  enqueue(stream, note_time, std::move(after));
  event.milliseconds = time;
  event.point = stream.tail();
  event.capture.reset();
}

Progress advance(const Point& point) {
  while (!reached(point)) {
    Stream& stream = *point.stream;
    if (const Progress progress = run_front(stream); progress != Progress::kDone) return progress;
    stream.queue.pop_front();
    ++stream.finished;
    if (stream.queue.empty()) {
      stream.spare_blocks.clear();
      global<BusyStreams>().erase(stream.id);
    }
  }
  return Progress::kDone;
}

void wait_for(const Point& point) {
  finish(point);
  if (point.stream) usable(*point.stream->context);
}

void poll(const std::vector<Point>& points) {
  for (const Point& point : points) {
    if (!point.stream) continue;
    Stream& stream = *point.stream;
    if (stream.polled > stream.finished) {
      advance_with_help(point);
    } else {
      stream.polled = point.count;
    }
    usable(*stream.context);
  }
  require(std::all_of(points.begin(), points.end(), reached), CUDA_ERROR_NOT_READY);
}

// The newest stream goes first: work that needs an older stream's, and does not say so, then goes wrong.
void drain(const Context& context) {
  const std::vector<Point> tails = busy_tails(&context);
  std::for_each(tails.rbegin(), tails.rend(), finish);
}

void drain_all() {
  const std::vector<Point> tails = busy_tails();
  std::for_each(tails.rbegin(), tails.rend(), finish);
}

}  // namespace memguard::sim
