// Streams as queues. Nothing runs until something waits for it, and then only what that wait depends on.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "tests/simulators/cuda/context.h"

namespace memguard::sim {

struct Capture;
struct Node;
class Lease;

constexpr int kGreatestPriority = -5;

enum class Progress {
  kDone,
  kBusy,     // a host function has just started
  kBlocked,  // a host function lasts, or a word in memory must change: other streams go on meanwhile
};

/// Called until it is done. A Failure that it throws is a GPU fault, and sticks to the context.
using Task = std::function<Progress()>;

enum class StreamKind { kLegacy, kPerThread, kBlocking, kNonBlocking };

struct Stream : std::enable_shared_from_this<Stream> {
  struct Operation {
    std::vector<Point> after;
    Task task;
  };

  Point tail() { return {shared_from_this(), finished + queue.size()}; }

  Context* context = nullptr;
  StreamKind kind = StreamKind::kBlocking;
  int priority = 0;
  unsigned long long id = 0;
  std::deque<Operation> queue;
  uint64_t finished = 0;
  uint64_t polled = 0;
  int blocked_launches = 0;  // they hold up every other call on the stream

  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> frontier;  // what the next captured node depends on

  // Pool blocks, by pool and size, that were freed here. Only this stream may reuse them until it is idle.
  std::multimap<std::pair<const void*, size_t>, std::shared_ptr<Lease>> spare_blocks;
};

struct Event {
  Context* context = nullptr;
  unsigned flags = 0;
  Point point;
  std::shared_ptr<double> milliseconds;

  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> frontier;
};

using Streams = Handles<Stream, CUstream, CUDA_ERROR_INVALID_HANDLE>;
using Events = Handles<Event, CUevent, CUDA_ERROR_INVALID_HANDLE>;

std::shared_ptr<Stream> new_stream(Context& context, StreamKind kind);

CUstream add_stream(Context& context, unsigned flags, int priority);

/// The stream that a handle means in the call under way. Fails if its context is not usable.
std::shared_ptr<Stream> stream_of(CUstream handle);

/// Blocks a launch for as long as its stream's queue is full.
void wait_for_room(Stream& stream);

/// The pending work that the legacy stream's rules put before a stream's next.
std::vector<Point> implicit_predecessors(Stream& stream);

/// Queues a task, which may be empty, behind `after` and whatever the legacy stream's rules add.
void enqueue(Stream& stream, Task task, std::vector<Point> after = {});
void enqueue_record(Stream& stream, Event& event, std::vector<Point> after = {});

/// What must be over before a stream is idle. For the legacy stream, that takes in the blocking streams.
std::vector<Point> backlog(Stream& stream);

/// The end of each stream that has work, in one context and its green contexts or in all.
std::vector<Point> busy_tails(const Context* only = nullptr);

/// Records all of a context's work in an event, and makes all its later work wait for one.
void record_context(Context& context, CUevent event);
void hold_context(Context& context, CUevent event);

bool reached(const Point& point);

/// Runs as much of the work before `point` as can run without blocking.
Progress advance(const Point& point);

/// Runs the work before `point`, and fails if its context has faulted.
void wait_for(const Point& point);

/// Fails with "not ready" the first time; asking again counts as waiting, so that polling loops end.
void poll(const std::vector<Point>& points);

void drain(const Context& context);
void drain_all();

}  // namespace memguard::sim
