#include "interpose/races/waits.h"

#include <utility>

#include <thread>

namespace memguard {

// Runs `work` in the stream's context, and in the mode in which no question spoils a capture. False if the
// stream is itself being captured, or cannot be used.
bool Waits::visit(ThreadState& thread, const StreamName& name,
                  FunctionRef<void(const Stream&, Handle)> work) {
  using What = StreamName::What;
  // Another thread's default stream has no handle here, but the legacy stream waits for it.
  const Handle handle = name.what == What::made                                     ? name.handle
                        : name.what == What::per_thread && name.handle == thread.id ? kPerThreadStream
                                                                                    : 0;
  const Stream stream{handle, false};
  std::optional<InContext> context;
  if (name.what != What::made && context.emplace(backend_.actions, name.context).status() != 0) return false;
  const std::optional<Actions::Visit> entered = backend_.actions.enter(stream);
  if (!entered) return false;
  if (!entered->capture) work(stream, entered->context);
  backend_.actions.leave(*entered);
  return !entered->capture;
}

// An event in the legacy stream would hold back all blocking streams, so that one gets none.
void Waits::place_marker(size_t lane, const Stream& stream, Handle context) {
  if (stream.handle == 0) return;
  Marker& marker = markers_[lane];
  if (marker.event != 0 && marker.context != context)
    backend_.actions.destroy_event(std::exchange(marker.event, 0));
  if (marker.event == 0) marker.event = backend_.actions.create_event();
  marker.context = context;
  marker.after = schedule_.after_lane(lane);
  if (marker.event == 0 || backend_.actions.record(marker.event, stream) != 0) marker.after = {};
}

// With `mark`, later questions are about the work that is queued now, however much other threads add to the
// stream.
Waits::Answer Waits::ask(ThreadState& thread, size_t lane, Tick tick, bool mark) {
  const std::lock_guard lock(mutex_);
  if (!schedule_.is_pending(lane, tick)) return Answer::done;
  const auto found = markers_.find(lane);
  const Marker* marker =
      found != markers_.end() && found->second.after.clock[lane] >= tick ? &found->second : nullptr;
  std::optional<StreamName> name = schedule_.stream_in(lane);
  if (!name && marker == nullptr) return Answer::cannot_tell;

  const Schedule::Moment moment = marker != nullptr ? marker->after : schedule_.after_lane(lane);
  std::optional<bool> busy;
  if (marker != nullptr) {
    const InContext context(backend_.actions, marker->context);
    if (context.status() == 0) busy = backend_.questions.is_ahead(marker->event);
  } else {
    visit(thread, *name, [&](const Stream& stream, Handle context) {
      busy = backend_.questions.is_busy(stream);
      if (mark && busy == true) place_marker(lane, stream, context);
    });
  }
  if (busy == false) schedule_.pass(moment);
  return !busy ? Answer::cannot_tell : *busy ? Answer::busy : Answer::done;
}

bool Waits::is_busy(ThreadState& thread, size_t lane, Tick tick) {
  return ask(thread, lane, tick, false) == Answer::busy;
}

bool Waits::wait(ThreadState& thread, size_t lane, Tick tick) {
  using namespace std::chrono;
  // The shortest sleep takes about this long, which would be much of a short wait.
  constexpr microseconds kSpin{200};
  const auto start = steady_clock::now();
  Answer answer = Answer::busy;
  steady_clock::duration spent{};
  while (spent < kLongest && (answer = ask(thread, lane, tick, true)) == Answer::busy) {
    spent = steady_clock::now() - start;
    if (spent > kSpin) std::this_thread::sleep_for(std::min<nanoseconds>(spent / 16, milliseconds(1)));
  }
  thread.waited.add(duration_cast<microseconds>(steady_clock::now() - start).count() + 1);
  return answer == Answer::done;
}

void Waits::stream_ending(ThreadState& thread, size_t lane, const StreamName& stream) {
  visit(thread, stream, [&](const Stream& ending, Handle context) { place_marker(lane, ending, context); });
}

void Waits::context_ended(Handle context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(markers_, [&](const auto& marker) { return marker.second.context == context; });
}

}  // namespace memguard
