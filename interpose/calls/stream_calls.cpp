#include "interpose/calls/stream_calls.h"

#include <utility>

#include "interpose/calls/stream_work.h"
#include "interpose/deep/deep.h"
#include "interpose/deep/watches.h"

namespace memguard {

struct StreamCall::HostFunction {
  Ordering& ordering;
  void* function;
  void* argument;
  Schedule::Moment after;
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
  follow([&](Schedule& schedule) {
    schedule.stream_made(stream(), ordering_->backend.questions.current_context(), blocking);
  });
  return 0;
}

// It is forgotten first: once the driver has destroyed it, another thread may be given the same handle.
Status StreamCall::end_stream(Handle stream, Forward forward) {
  if (stream <= kPerThreadStream) return finish(forward());
  follow([&](Schedule& schedule) {
    const auto lock = ordering_->waits.hold_questions();
    if (const std::optional<size_t> lane = schedule.stream_ended(stream))
      ordering_->waits.stream_ending(scope_.thread(), *lane, {.handle = stream});
  });
  return finish(forward());
}

Status StreamCall::event_made(Status status, FunctionRef<Handle()> event, bool followed) {
  if (status != 0) return finish(status);
  follow([&](Schedule& schedule) { followed ? schedule.event_made(event()) : schedule.lose_event(event()); });
  return 0;
}

Status StreamCall::lose_event(Handle event, Forward forward) {
  follow([&](Schedule& schedule) { schedule.lose_event(event); });
  return finish(forward());
}

Status StreamCall::end_event(Handle event, Forward forward) {
  follow([&](Schedule& schedule) { schedule.event_ended(event); });
  return finish(forward());
}

Status StreamCall::recorded(Status status, Handle event, Handle stream) {
  if (status != 0) return finish(status);
  follow([&](Schedule& schedule) {
    const std::optional<Schedule::Seat> seat = ordering_->seat_of(scope_.thread(), stream_of(stream));
    seat ? schedule.record(event, *seat) : schedule.lose_event(event);
  });
  return 0;
}

// This is how a stream joins a capture.
Status StreamCall::wait_for_event(Handle stream, Handle event, Forward forward) {
  std::unique_lock<std::mutex> lock;
  if (ordering_ != nullptr && scope_.thread().runtime->open_captures != 0)
    lock = ordering_->waits.hold_questions();
  const Status status = forward();
  lock = {};
  if (status != 0) return finish(status);
  follow([&](Schedule& schedule) {
    if (const auto seat = ordering_->seat_of(scope_.thread(), stream_of(stream))) schedule.wait(*seat, event);
  });
  return 0;
}

template <class Moment>
Status StreamCall::await(Forward forward, const Moment& moment) {
  if (!scope_) return forward();
  std::optional<Schedule::Moment> reached;
  follow([&](Schedule& schedule) {
    ordering_->uploads.check({scope_.thread(), route_});
    reached = moment(schedule);
  });
  // A signal handler that exits meanwhile interrupts nothing of memguard's.
  const bool inside = std::exchange(scope_.thread().inside, false);
  const Status status = forward();
  scope_.thread().inside = inside;
  if (status == 0 && reached) follow([&](Schedule& schedule) { schedule.pass(*reached); });
  if (scope_.thread().deep)
    shielded(*scope_.thread().runtime, [&] { deep::waited(scope_.thread(), *route_.library); });
  return finish(status);
}

Status StreamCall::await_stream(Handle stream, Forward forward) {
  std::optional<Schedule::Moment> perhaps;
  const auto wait = [&] {
    const Status status = forward();
    if (status == 0 && perhaps) ordering_->schedule.pass(*perhaps);
    return status;
  };
  return await(wait, [&](Schedule& schedule) {
    const Schedule::Seat seat =
        ordering_->seat_of(scope_.thread(), stream_of(stream)).value_or(Schedule::Seat{});
    if (seat.lane != nullptr && seat.lane->peers != 0) perhaps = {schedule.after_stream(seat).clock, false};
    return schedule.after_work_in(seat);
  });
}

Status StreamCall::await_event(Handle event, Forward forward) {
  return await(forward, [&](Schedule& schedule) { return schedule.after_event(event); });
}

Status StreamCall::await_device(bool all_devices, Forward forward) {
  return await(forward, [&](Schedule& schedule) {
    return schedule.after_device(all_devices ? kNoDevice : ordering_->backend.questions.device_of({}));
  });
}

Status StreamCall::lose_order(Status status) {
  follow([&](Schedule& schedule) { schedule.pass({schedule.after_device(kNoDevice).clock, false}); });
  if (Watches* watches = Watches::current()) watches->drop_finished();
  return finish(status);
}

Status StreamCall::queue(Handle stream, Effect effect, Forward forward) {
  if (!scope_) return forward();
  StreamWork work(scope_.thread(), route_, stream_of(stream));
  work.waits_unseen = effect == Effect::waits_unseen;
  work.signals_after = effect != Effect::none;
  return finish(work.run(forward));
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

// After any other failure it may still be open, and a count that is too high only costs time.
Status StreamCall::end_capture(Status status) {
  constexpr Status kInvalidated = 901;
  constexpr Status kUnjoined = 904;
  if (ordering_ != nullptr && (status == 0 || status == kInvalidated || status == kUnjoined) &&
      scope_.thread().runtime->open_captures > 0)
    --scope_.thread().runtime->open_captures;
  return finish(status);
}

Status StreamCall::code_unloaded(Status status) {
  follow([&](Schedule&) { ordering_->kernels.forget_handles(); });
  return finish(status);
}

Status StreamCall::queue_host_function(Handle stream, void* function, void* argument,
                                       FunctionRef<Status(HostFunction*)> forward) {
  std::unique_ptr<HostFunction> queued;
  std::optional<Schedule::Seat> seat;
  follow([&](Schedule& schedule) {
    seat = ordering_->seat_of(scope_.thread(), stream_of(stream));
    if (seat && function != nullptr)
      queued = std::make_unique<HostFunction>(
          HostFunction{*ordering_, function, argument, schedule.after_stream(*seat)});
  });
  if (!queued) return finish(forward(nullptr));
  ++ordering_->races.host_functions;
  HostFunction* const given = queued.release();
  const Status status = forward(given);
  if (status == 0) {
    follow([&](Schedule& schedule) { schedule.queue(*seat, {}); });
    return 0;
  }
  queued.reset(given);
  --ordering_->races.host_functions;
  return finish(status);
}

// It runs in a thread of the driver's, which must make no call.
void StreamCall::run_host_function(HostFunction* queued, Status status, FunctionRef<void(void*, void*)> run) {
  const std::unique_ptr<HostFunction> owned(queued);
  Ordering& ordering = owned->ordering;
  owned->after.sure = status == 0;
  ordering.schedule.pass(owned->after);
  ordering.uploads.function_starts(owned->argument);
  Watches* watches = Watches::current();
  ThreadState* thread = watches == nullptr ? nullptr : t_thread != nullptr ? t_thread : attach_thread();
  if (watches != nullptr) watches->drop_finished();
  if (thread != nullptr) thread->in_host_function = true;
  run(owned->function, owned->argument);
  if (thread != nullptr) thread->in_host_function = false;
  ordering.uploads.function_ends(owned->argument);
  --ordering.races.host_functions;
}

}  // namespace memguard
