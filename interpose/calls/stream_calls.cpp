#include "interpose/calls/stream_calls.h"

#include <utility>

#include "interpose/calls/commands/submission.h"
#include "interpose/deep/deep.h"
#include "interpose/deep/watches.h"

namespace memguard {

struct StreamCall::HostFunction {
  Ordering& ordering;
  void* function;
  void* argument;
  StreamState& stream;
  Clock after;
  Tick tick = 0;
};

StreamCall::StreamCall(const Route& route) : route_(route) {
  if (!scope_ || !scope_.thread().follows_work) return;
  shielded_lightly(scope_.thread(), [&] { ordering_ = &Ordering::of(scope_.thread(), *route.library); });
}

template <class Step>
void StreamCall::follow(const Step& step) {
  if (ordering_ != nullptr) shielded_lightly(scope_.thread(), [&] { step(ordering_->schedule); });
}

Status StreamCall::finish(Status status) {
  if (status != 0 && scope_) notice_fault({scope_.thread(), route_.name}, *route_.library, status);
  return status;
}

Status StreamCall::stream_made(Status status, FunctionRef<Handle()> stream, bool blocking) {
  if (status != 0) return finish(status);
  follow([&](Schedule& schedule) { schedule.stream_made(stream(), blocking); });
  return 0;
}

// It is forgotten first: once the driver has destroyed it, another thread may be given the same handle.
Status StreamCall::end_stream(Handle stream, Forward forward) {
  if (stream <= kPerThreadStream) return finish(forward());
  follow([&](Schedule& schedule) {
    const auto lock = ordering_->waits.hold_questions();
    if (StreamState* busy = schedule.stream_ended(stream))
      ordering_->waits.stream_ending(scope_.thread(), *busy, stream);
  });
  return finish(forward());
}

Status StreamCall::event_made(Status status, FunctionRef<Handle()> event, bool shared) {
  if (status != 0) return finish(status);
  follow([&](Schedule& schedule) { schedule.event_made(event(), shared); });
  return 0;
}

void StreamCall::forget_event(Handle event) {
  follow([&](Schedule& schedule) { schedule.forget_event(event); });
}

StreamState* StreamCall::state_of(Handle stream) {
  StreamState* state = nullptr;
  follow([&](Schedule&) { state = ordering_->state_of(scope_.thread(), stream_of(stream)); });
  return state;
}

// Such a call blocks if the stream's queue is full.
Status StreamCall::call_on(StreamState* stream, Forward forward) {
  if (stream != nullptr) stream->enter();
  const std::unique_ptr<StreamState, void (*)(StreamState*)> caller(stream,
                                                                    [](StreamState* left) { left->leave(); });
  return forward();
}

// Under capture these two only join streams. A node that records or waits counts when its graph is launched.
Status StreamCall::record(Handle event, Handle stream, Forward forward) {
  StreamState* state = state_of(stream);
  const Status status = call_on(state, forward);
  if (status == 0 && state != nullptr) follow([&](Schedule& schedule) { schedule.record(event, *state); });
  return finish(status);
}

Status StreamCall::wait_for_event(Handle stream, Handle event, Forward forward) {
  const bool may_join_capture = ordering_ != nullptr && scope_.thread().runtime->open_captures != 0;
  StreamState* state = state_of(stream);
  std::unique_lock<std::mutex> lock;
  if (may_join_capture) lock = ordering_->waits.hold_questions();
  const Status status = call_on(state, forward);
  lock = {};
  if (may_join_capture) state = state_of(stream);
  if (status == 0 && state != nullptr) follow([&](Schedule& schedule) { schedule.wait(*state, event); });
  return finish(status);
}

template <class Moment>
Status StreamCall::await(Forward forward, const Moment& moment, bool is_whole_context) {
  if (!scope_) return forward();
  std::optional<Clock> reached;
  follow([&](Schedule& schedule) {
    ordering_->uploads.check(scope_.thread(), route_, route_.name.ends_with("Query"));
    reached.emplace(moment(schedule));
  });
  // A signal handler that exits meanwhile interrupts nothing of memguard's.
  const bool inside = std::exchange(scope_.thread().inside, false);
  const Status status = forward();
  scope_.thread().inside = inside;
  if (status == 0 && reached) follow([&](Schedule& schedule) { schedule.pass(*reached); });
  if (scope_.thread().deep)
    shielded(*scope_.thread().runtime, [&] {
      deep::waited(scope_.thread(), *route_.library,
                   status == 0 && reached && is_whole_context ? &*reached : nullptr);
    });
  return finish(status);
}

Status StreamCall::await_stream(Handle stream, Forward forward) {
  return await(forward, [&](Schedule& schedule) {
    StreamState* state = ordering_->state_of(scope_.thread(), stream_of(stream));
    return state != nullptr ? schedule.after_stream(*state) : Clock{};
  });
}

Status StreamCall::await_event(Handle event, Forward forward) {
  return await(forward, [&](Schedule& schedule) { return schedule.after_event(event); });
}

Status StreamCall::await_context(Handle context, Forward forward) {
  return await(
      forward,
      [&](Schedule& schedule) {
        return schedule.after_context(context != 0 ? context
                                                   : ordering_->backend.questions.current_context());
      },
      true);
}

Status StreamCall::lose_order(Status status) {
  follow([&](Schedule& schedule) {
    Clock all = schedule.after_device(kNoDevice);
    all.doubt();
    schedule.pass(all);
  });
  if (Watches* watches = Watches::current()) watches->drop_finished();
  return finish(status);
}

Status StreamCall::queue(Handle stream, Effect effect, Forward forward) {
  if (!scope_) return forward();
  Submission work(scope_.thread(), route_);
  return work.run(
      stream_of(stream), [&] { work.add_effects(effects_of(effect)); }, forward);
}

uint8_t StreamCall::effects_of(Effect effect) {
  return effect == Effect::none
             ? 0
             : Submission::kSignals | (effect == Effect::waits_unseen ? Submission::kWaitsUnseen : 0);
}

Status StreamCall::begin_capture(Forward forward) {
  if (ordering_ == nullptr) return finish(forward());
  std::unique_lock lock = ordering_->waits.hold_questions();
  ++scope_.thread().runtime->open_captures;
  const Status status = forward();
  if (status != 0) --scope_.thread().runtime->open_captures;
  lock.unlock();
  return finish(status);
}

// After any other failure it may still be open, and a count that is too high only costs time. If its start
// was not seen, its work has been taken for the stream's.
Status StreamCall::end_capture(Status status) {
  constexpr Status kInvalidated = 901;
  constexpr Status kUnjoined = 904;
  if (ordering_ == nullptr || (status != 0 && status != kInvalidated && status != kUnjoined))
    return finish(status);
  Runtime& runtime = *scope_.thread().runtime;
  ++runtime.captures_ended;
  if (runtime.open_captures == 0) return lose_order(status);
  --runtime.open_captures;
  return finish(status);
}

Status StreamCall::code_unloaded(Status status) {
  follow([&](Schedule&) { ordering_->kernels.forget_handles(); });
  return finish(status);
}

// A captured one may run many times, so the stream is asked even if no capture is known to be open.
Status StreamCall::queue_host_function(Handle stream, void* function, void* argument,
                                       FunctionRef<Status(HostFunction*)> forward) {
  if (ordering_ == nullptr) return finish(forward(nullptr));
  Submission work(scope_.thread(), route_);
  std::unique_ptr<HostFunction> queued;
  const auto describe = [&] {
    if (work.stream() == nullptr || function == nullptr ||
        ordering_->backend.questions.is_capturing(stream_of(stream)))
      return;
    ordering_->schedule.catch_up(*work.stream());
    queued = std::make_unique<HostFunction>(HostFunction{*ordering_, function, argument, *work.stream(),
                                                         ordering_->schedule.after_stream(*work.stream())});
    work.add_host_function();
  };
  return work.run(stream_of(stream), describe, [&] {
    if (!queued) return forward(nullptr);
    queued->tick = work.tick();
    ++ordering_->races.host_functions;
    HostFunction* const given = queued.release();
    const Status status = forward(given);
    if (status == 0) return 0;
    queued.reset(given);
    --ordering_->races.host_functions;
    return status;
  });
}

// It runs in a thread of the driver's, which must make no call.
void StreamCall::run_host_function(HostFunction* queued, Status status, FunctionRef<void(void*, void*)> run) {
  const std::unique_ptr<HostFunction> owned(queued);
  Ordering& ordering = owned->ordering;
  if (status != 0) owned->after.doubt();
  ordering.schedule.pass(owned->after);
  ordering.uploads.function_starts(owned->argument);
  Watches* watches = Watches::current();
  ThreadState* thread = watches == nullptr ? nullptr : t_thread != nullptr ? t_thread : attach_thread();
  if (watches != nullptr) watches->drop_finished();
  if (thread != nullptr) thread->in_host_function = true;
  run(owned->function, owned->argument);
  if (thread != nullptr) thread->in_host_function = false;
  ordering.uploads.function_ends(owned->argument);
  if (status == 0) owned->stream.finished.raise(owned->tick);
  --ordering.races.host_functions;
}

}  // namespace memguard
